"""What every recognizer offers, and what the Hugging Face ones share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
import transformers
from numpy.typing import ArrayLike

from lib.audio import Audio, compute_checksum, validate_audio
from lib.cache import get_or_compute
from lib.parallel import Workers
from lib.recognizers.hub import suppress_logging
from lib.seeds import hash_files
from lib.text import normalize

SOURCE_DIGEST = hash_files(*Path(__file__).parent.glob("*.py"))


class Query(NamedTuple):
    """One input of an attack's step."""

    waveform: torch.Tensor
    text: str  # normalized; empty for a transcript without words
    is_targeted: bool = True  # False moves the transcript away from `text`
    span: tuple[float, float] | None = None  # the fractions of `waveform` between which `text` is to lie
    prefix: str = ""  # the transcript before `span`, for a model that conditions on it
    is_coarse: bool = False  # a rougher, faster forward pass will do


class AttackLoss(NamedTuple):
    """The surrogate's output for a query. It may be approximate, since `verify_target` decides."""

    loss: torch.Tensor  # to be minimized
    value: float  # of `loss`
    transcript: str
    is_text: bool  # the transcript is the query's text


class Recognizer(Protocol):
    """Anything that transcribes. One that also has an `identity` string gets its transcripts cached."""

    def transcribe(self, audio: Audio, /) -> str: ...


@dataclass(frozen=True, eq=False, repr=False)
class Pretrained:
    """A frozen model, with its feature extractor and tokenizer if it is one of Hugging Face's."""

    model: Any
    extractor: Any
    tokenizer: Any
    identity: str  # "hub id@commit", or "folder@digest of its files"
    source: tuple[str, str | None]  # the name and revision that load it again

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.identity!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_in_worker, (*self.source, str(self.device), self.identity)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def transcribe(self, audio: ArrayLike) -> str:
        """Return the model's own text for one clip."""
        with torch.no_grad(), suppress_logging():
            return self._transcribe(validate_audio(audio)).strip()

    def transcribe_batch(self, audios: Iterable[ArrayLike]) -> list[str]:
        """Return what `transcribe` gives for each clip. The clips may differ in length."""
        return [self.transcribe(audio) for audio in audios]

    def _transcribe(self, audio: Audio) -> str:
        raise NotImplementedError

    def loss(self, wave: torch.Tensor, text: str) -> torch.Tensor:
        """The negative log-likelihood of `text`, differentiable in the waveform."""
        raise NotImplementedError

    def group_queries(self, queries: Sequence[Query]) -> Iterable[Sequence[int]]:
        """Return the indices of the queries that are to share a forward pass."""
        return batched(range(len(queries)), 1)

    def compute_attack_losses(self, queries: Sequence[Query]) -> list[AttackLoss]:
        """Return what an attack descends for each query. The waveforms may differ in length.

        Raises ValueError for a text that this model cannot give on a clip of that length.
        """
        raise NotImplementedError

    def verify_target(self, audio: Audio, target: str) -> str | None:
        """The unmodified model's transcript, if it is exactly the normalized target."""
        transcript = self.transcribe(audio)
        return transcript if normalize(transcript) == target else None


@lru_cache(maxsize=4)
def _load_in_worker(name: str, revision: str | None, device: str, identity: str) -> Pretrained:
    from lib.recognizers import load_recognizer

    asr = load_recognizer(name, revision=revision, device=device)
    if asr.identity != identity:
        raise ValueError(f"{name} has changed since it was loaded; load it again")
    return asr


def get_identity(asr: Recognizer) -> object:
    """What tells a recognizer from others: its identity, or without one the object itself."""
    return getattr(asr, "identity", None) or asr


def check_identity(fitted_to: object, asr: Recognizer, remedy: str) -> None:
    """What is fitted to one recognizer is never silently used for another."""
    if get_identity(asr) != fitted_to:
        raise ValueError(
            f"this method was fitted to {fitted_to}, not {get_identity(asr)}: make one with {remedy}"
        )


def transcribe_with_cache(asr: Recognizer, audio: Audio) -> str:
    """`asr.transcribe(audio)` for 16-bit audio, from the cache if the recognizer declares an identity."""
    if (identity := getattr(asr, "identity", None)) is None:
        return asr.transcribe(audio)
    software = [SOURCE_DIGEST, torch.__version__, transformers.__version__, str(getattr(asr, "device", ""))]
    return get_or_compute(
        ["transcript", identity, software, compute_checksum(audio)], lambda: asr.transcribe(audio)
    )


def resolve_workers(asr: Recognizer, workers: Workers) -> Workers:
    """A GPU is not shared between processes, and a user's own object may not travel to them."""
    on_cpu = isinstance(asr, Pretrained) and asr.device.type == "cpu"
    return 1 if workers is None and not on_cpu else workers
