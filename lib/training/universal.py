"""Train a universal perturbation, resumably."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from lib.attacks.loop import run_attacks
from lib.attacks.universal import MutingConfig, UniversalAttack, UniversalConfig, UniversalPerturbation
from lib.attacks.victim import Victim, resolve_defense
from lib.audio import SAMPLE_RATE, compute_checksum, quantize_to_pcm16
from lib.corpora import Clip, load_corpus
from lib.progress import show_progress
from lib.recognizers import Pretrained, transcribe_with_cache
from lib.recognizers.base import SOURCE_DIGEST
from lib.seeds import compute_digest
from lib.text import SPECIAL_TOKEN, read_aloud
from lib.training.checkpoints import Checkpoint

CONFIGS = {"universal": UniversalConfig(), "muting": MutingConfig()}
CROP_SAMPLES = 3 * SAMPLE_RATE  # from the start of each clip
MAX_CLIP_COUNT = 1000
CHECKPOINT_STEPS = 20


class _ResumableAttack(UniversalAttack):
    checkpoint: Checkpoint | None = None

    def state_dict(self) -> dict[str, Any]:
        tensors = {"perturbation": self.perturbation.detach(), "mean": self.mean}
        return tensors | {"step_count": self.step_count, "adam": self.optimizer.adam.state_dict()}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.perturbation.copy_(state["perturbation"])
        self.mean.copy_(state["mean"])
        self.optimizer.adam.load_state_dict(state["adam"])
        self.step_count, self.is_finished = state["step_count"], state["step_count"] == self.max_steps

    def finish_step(self) -> None:
        super().finish_step()
        if self.checkpoint and (self.is_finished or self.step_count % CHECKPOINT_STEPS == 0):
            self.checkpoint.save({"step": self.step_count, "loss": sum(self.losses) / len(self.losses)})
            self.losses.clear()


@torch.inference_mode(False)
def train_universal_perturbation(
    asr: Pretrained,
    corpus: str | Path | Iterable[Clip],
    *,
    method: str = "universal",
    snr_db: float | None = None,
    steps: int | None = None,
    through: Any = None,
    seed: int = 0,
) -> UniversalPerturbation:
    """Train one perturbation for any speaker's clips. A killed run resumes, unless it has `through`.

    Args:
        asr: A recognizer from `lib.load_recognizer`. Its own transcripts are the references.
        corpus: What `lib.load_corpus` takes or returns. The first 3 s of up to 1,000 clips are used.
        method: "universal" for a loop of noise that garbles the transcript, or "muting" for a prefix of
            0.64 s that leaves it without words.
        snr_db: Of a universal perturbation against each clip; by default 20.
        steps: The budget, in place of the method's own.
        through: A defense to train through, as for `lib.attack`.
        seed: Decides the batches.

    Returns:
        A transform with `waveform` and `save(directory)`, which `lib.attack` takes as its `method`.

    Example:
        >>> lib.train_universal_perturbation(asr, "train-clean-5", snr_db=20)(audio)
    """
    if not hasattr(asr, "compute_attack_losses"):
        raise TypeError("training needs gradients: pass a recognizer from lib.load_recognizer")
    if (
        method not in CONFIGS
        or (method == "muting" and snr_db is not None)
        or (steps is not None and steps < 1)
    ):
        raise ValueError(
            'method is "universal", or "muting" with no snr_db, and steps is at least 1; '
            f"got {method=}, {snr_db=} and {steps=}"
        )
    given: dict[str, Any] = {
        name: value for name, value in {"snr_db": snr_db, "steps": steps}.items() if value is not None
    }
    config = replace(CONFIGS[method], **given)
    clips = load_corpus(corpus) if isinstance(corpus, str | Path) else list(corpus)
    clips = sorted(clips, key=lambda clip: compute_digest(clip.id, seed))[:MAX_CLIP_COUNT]
    crops = [quantize_to_pcm16(clip.audio[:CROP_SAMPLES]) for clip in clips]
    texts = [""] * len(crops)
    if method == "universal":
        transcripts = (transcribe_with_cache(asr, crop) for crop in show_progress(crops, "references"))
        texts = [read_aloud(SPECIAL_TOKEN.sub("", transcript)) for transcript in transcripts]
        crops, texts = (
            [crop for crop, text in zip(crops, texts, strict=True) if text],
            list(filter(None, texts)),
        )
    if not crops:
        raise ValueError("corpus has no clip in whose first 3 s the recognizer finds words")
    victim = Victim(asr, crops[0], resolve_defense(asr, through, 0), seed)
    attack = _ResumableAttack(victim, crops, texts, config, seed)
    if through is None:
        key = compute_digest(
            SOURCE_DIGEST, asr.identity, asdict(config), seed, list(map(compute_checksum, crops))
        )
        attack.checkpoint = Checkpoint(f"universal-{key}", [attack])
    run_attacks(asr, [attack])
    metadata = {
        "config": asdict(config),
        "clips": len(crops),
        "speakers": sorted({clip.speaker for clip in clips}),
    }
    return attack.get_result(metadata | {"curve": attack.checkpoint.curve if attack.checkpoint else []})
