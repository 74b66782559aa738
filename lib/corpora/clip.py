"""One utterance of a corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lib.audio import Audio, load_audio

JOIN = "+"  # between the ids of a joined recording's clips


@dataclass(frozen=True)
class Clip:
    id: str
    speaker: str
    text: str  # the true transcript, normalized, with numerals and signs as words
    path: Path
    written: str = ""  # the same with them as they were, if that differs

    @property
    def audio(self) -> Audio:
        return load_audio(self.path)


@dataclass(frozen=True)
class ComputedClip(Clip):
    """A clip whose samples are not those of one file."""

    compute_audio: Callable[[], Audio] = field(kw_only=True)

    @property
    def audio(self) -> Audio:
        return self.compute_audio()


def join_clips(clips: Sequence[Clip]) -> Clip:
    """Return the clips end to end, as one recording."""
    name, text = JOIN.join(clip.id for clip in clips), " ".join(clip.text for clip in clips)
    return ComputedClip(
        name,
        clips[0].speaker,
        text,
        clips[0].path,
        compute_audio=lambda: np.concatenate([c.audio for c in clips]),
    )
