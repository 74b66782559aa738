"""What an attack returns."""

from dataclasses import dataclass
from functools import cached_property

from lib import metrics, quality
from lib.attacks.goal import Goal
from lib.audio import Audio
from lib.segmentation import Span


@dataclass(frozen=True, repr=False)
class AttackResult:
    audio: Audio  # on the 16-bit grid, so saving it changes nothing
    success: bool  # the unmodified model's transcript of `audio` meets the goal
    transcript: str
    clean: Audio
    goal: Goal
    steps: int  # gradient steps or generations
    first_success: int | None  # the step count at the first verified example
    win_rate: float | None = None  # through a defense or rooms: the fraction of fresh trials that succeeded
    gradient_methods: tuple[str, ...] = ()  # how a defense's transforms were differentiated
    span: Span | None = None  # the perturbed samples, over which the distortion is measured

    def __repr__(self) -> str:
        names = "success", "transcript", "snr_db", "peak_db", "steps", "first_success", "win_rate"
        return f"AttackResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def _pair(self) -> tuple[Audio, Audio]:
        return metrics.align_audio(self.clean, self.audio, self.span)

    @property
    def snr_db(self) -> float:
        return metrics.compute_snr_db(*self._pair)

    @property
    def peak_db(self) -> float:
        return metrics.compute_peak_db(*self._pair)

    @cached_property
    def segmental_snr_db(self) -> float:
        return quality.compute_segmental_snr_db(*self._pair)

    @cached_property
    def stoi(self) -> float:
        return quality.compute_stoi(*self._pair)

    @cached_property
    def pesq(self) -> float:
        return quality.compute_pesq(*self._pair)
