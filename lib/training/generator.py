"""Train Liu et al.'s generator through a frozen recognizer, after a warm start from word times."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import dropout

from lib.audio import SAMPLE_RATE, quantize_to_pcm16
from lib.examples import Example
from lib.files import write_file
from lib.parallel import Workers
from lib.privacy import frontend, generator, unet
from lib.privacy.frontend import BINS, HOP
from lib.progress import show_progress
from lib.recognizers import Pretrained, transcribe_with_cache
from lib.recognizers.base import SOURCE_DIGEST, Query
from lib.recognizers.ctc import CTC
from lib.seeds import compute_digest, hash_files, make_rng
from lib.storage import write_metadata
from lib.text import DIGITS, SPECIAL_TOKEN, normalize, tokenize_words
from lib.training import crops
from lib.training.checkpoints import Checkpoint
from lib.training.crops import Batch, Crops
from lib.training.recipes import RECIPES, Recipe

LAYER = 8
CHECKS = 6  # points on each stage's curve, at which it is also saved
WARM_RATE = 3e-3
WARM_DROPOUT = 0.3  # of the features
MISS_WEIGHT = 4.0  # a sensitive frame's error counts so many times another's
BAND = slice(48, 200)  # the bins from 750 to 3,125 Hz, which the warm start raises; it lowers the rest
WHISPER_FRAMES = 30 * SAMPLE_RATE // HOP


def remove_words(transcript: str, words: Sequence[str]) -> str:
    """The transcript as the recognizer wrote it, less the sensitive words (Eq. 1)."""
    return " ".join(word for word in transcript.split() if not set(tokenize_words(word)) & set(words))


def _compute_warm_start_loss(bound: float, delta: Tensor, batch: Batch) -> Iterator[Tensor]:
    """Towards a band of noise inside the words, and no change outside them."""
    inside, pattern = batch.sensitive[..., None], -torch.ones(BINS)
    pattern[BAND] = 1
    yield ((delta / bound - inside * pattern).square() * (1 + (MISS_WEIGHT - 1) * inside)).mean()


def _compute_victim_loss(
    victim: Pretrained, words: Sequence[str], quiet: float, delta: Tensor, batch: Batch
) -> Iterator[Tensor]:
    """The terms of a batch's loss per crop. Whisper gets crops end to end, since 30 s cost it no more."""
    group_size = 1 if isinstance(victim, CTC) else max(WHISPER_FRAMES // delta.shape[1], 1)
    for group in batched(range(len(delta)), group_size):
        clean, waveform = (
            torch.cat([batch.spectrograms[index].wave(delta[index] * scale) for index in group])
            for scale in (0, 1)
        )
        audio = quantize_to_pcm16(clean.detach().numpy())
        target = remove_words(SPECIAL_TOKEN.sub("", transcribe_with_cache(victim, audio)), words)
        if isinstance(victim, CTC):  # the attack's gradient, which is quicker and steadier
            yield victim.compute_attack_losses([Query(waveform, normalize(target))])[0].loss.cpu() / len(
                delta
            )
        else:
            yield victim.loss(waveform, target).cpu() / len(delta)
    yield quiet * (delta.square() * ~batch.sensitive[..., None]).mean()


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    loss: Callable[[Tensor, Batch], Iterator[Tensor]]
    optimizer: torch.optim.Optimizer
    cycle: int  # after so many steps the batches repeat, and their transcripts are known
    dropout: float = 0


def _run_step(network: unet.UNet, stage: Stage, batch: Batch) -> float:
    """The loss and, in training, its gradient. Each term's graph is freed before the next is built."""
    device = network.output.weight.device
    with torch.set_grad_enabled(network.training):
        delta = network(dropout(batch.features, stage.dropout, network.training).to(device)).cpu()
        leaf, total = delta.detach().requires_grad_(network.training), 0.0
        for term in stage.loss(leaf, batch):
            total += term.item()
            if network.training:
                term.backward()
        if network.training:
            delta.backward(leaf.grad)
    return total


def _run_stage(
    network: unet.UNet, stage: Stage, recipe: Recipe, train: Crops, dev: Crops, key: str
) -> list[dict[str, Any]]:
    if not stage.steps:
        return []
    schedule = torch.optim.lr_scheduler.LambdaLR(
        stage.optimizer, lambda step: 1 if recipe.nesterov else min(1, 2 - 2 * step / stage.steps)
    )
    checkpoint = Checkpoint(f"generator-{key}", [network, stage.optimizer, schedule])
    done, losses, start = schedule.last_epoch, [], time.perf_counter()
    for step in show_progress(range(done, stage.steps), stage.name):
        torch.manual_seed(step)
        turn = step % stage.cycle
        stage.optimizer.zero_grad()
        losses.append(
            _run_step(network.train(), stage, train.batch(make_rng(stage.name, turn), recipe.batch, turn))
        )
        stage.optimizer.step()
        schedule.step()
        if step == done and (hours := (time.perf_counter() - start) * (stage.steps - done) / 3600) > 1:
            logging.getLogger(__name__).warning(
                "%d steps will take about %.0f hours.", stage.steps - done, hours
            )
        if (step + 1) % min(math.ceil(stage.steps / CHECKS), 100) == 0 or step + 1 == stage.steps:
            held_out = [
                dev.batch(make_rng("dev", index), recipe.batch, index) for index in range(recipe.dev_batches)
            ]
            dev_loss = sum(_run_step(network.eval(), stage, batch) for batch in held_out) / len(held_out)
            point = {"step": step + 1, "loss": sum(losses) / len(losses), "dev_loss": dev_loss}
            checkpoint.save({"stage": stage.name} | point)
            losses = []
    return checkpoint.curve


def train_generator(
    victim: Pretrained,
    examples: Sequence[Example],
    directory: Path,
    recipe: Recipe = RECIPES["reference"],
    words: Sequence[str] = DIGITS,
    features: str = "wav2vec2",
    layer: int = LAYER,
    workers: Workers = None,
) -> None:
    """Write the last step's weights and the curves to `directory`. A killed run resumes from the cache.

    It learns from the "train" split and is watched on "dev".
    """
    words = sorted({part for word in words for part in tokenize_words(word)})
    splits = {split: [each for each in examples if each.split == split] for split in ("train", "dev")}
    train, dev = (
        Crops(victim, [each.clean for each in part], words, recipe.frames, (features, layer), workers)
        for part in splits.values()
    )
    if not train.words or not dev.words:
        raise ValueError(f"both the training and the validation speakers must say one of {words}")
    code = hash_files(*(Path(path) for path in (__file__, crops.__file__, frontend.__file__, unet.__file__)))
    inputs = code, SOURCE_DIGEST, words, features, layer, [(each.split, each.checksum) for each in examples]
    size = train.features[0].shape[1]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = unet.UNet(size, BINS, recipe.width, recipe.bound).to(victim.device)
        adam = partial(torch.optim.Adam, betas=(0.9, 0.99))
        warm_optimizer = adam(network.parameters(), WARM_RATE)
        warm_loss = partial(_compute_warm_start_loss, recipe.bound)
        warm = Stage("word times", recipe.warm_steps, warm_loss, warm_optimizer, 2**63, WARM_DROPOUT)
        warm_key = compute_digest(
            inputs, recipe.width, recipe.bound, recipe.frames, recipe.batch, recipe.warm_steps
        )
        curve = _run_stage(network, warm, recipe, train, dev, warm_key)  # victims share it
        sgd = partial(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=1e-5)
        optimizer = (sgd if recipe.nesterov else adam)(network.parameters(), recipe.learning_rate)
        loss = partial(_compute_victim_loss, victim, words, recipe.quiet)
        main = Stage("recognizer", recipe.steps, loss, optimizer, train.count_batches(recipe.batch))
        curve = curve + _run_stage(
            network, main, recipe, train, dev, compute_digest(inputs, victim.identity, asdict(recipe))
        )
    weights = {name: value.contiguous() for name, value in network.half().state_dict().items()}
    write_file(directory / generator.FILE, save(weights))
    metadata = {
        "recognizer": victim.identity,
        "words": words,
        "features": features,
        "layer": layer,
        "feature_size": size,
        "recipe": asdict(recipe),
        "speakers": {split: sorted({each.speaker for each in part}) for split, part in splits.items()},
        "counts": {"train": train.counts, "dev": dev.counts},
        "curve": curve,
    }
    write_metadata(directory / generator.METADATA_FILE, metadata, of=".safetensors")
