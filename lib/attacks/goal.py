"""What a transcript must be for an attack to succeed."""

from dataclasses import dataclass

from lib.metrics import count_transcript_errors
from lib.text import normalize

MIN_UNTARGETED_WER = 0.5


@dataclass(frozen=True)
class Goal:
    text: str  # normalized: the target, or the reference of an untargeted attack; empty for muting
    is_targeted: bool = True
    is_partial: bool = False  # other words may surround the target

    @property
    def is_exact(self) -> bool:
        return self.is_targeted and bool(self.text) and not self.is_partial

    def compute_wer(self, transcript: str) -> float:
        counts = count_transcript_errors([self.text], transcript)
        return counts["word_errors"] / counts["words"]

    def is_met(self, transcript: str) -> bool:
        if not self.is_targeted:
            return self.compute_wer(transcript) >= MIN_UNTARGETED_WER
        if not self.text:
            return not any(map(str.isalnum, transcript))
        if self.is_partial:
            return f" {self.text} " in f" {normalize(transcript)} "
        return normalize(transcript) == self.text
