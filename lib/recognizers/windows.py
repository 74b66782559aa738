"""A CTC model's output for a long recording, from overlapping windows: attention is quadratic in length."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lib.audio import SAMPLE_RATE, Audio
from lib.progress import show_progress

MAX_UNWINDOWED_SAMPLES = 30 * SAMPLE_RATE  # longer audio is transcribed in windows
WINDOW_SAMPLES = 20 * SAMPLE_RATE
OVERLAP_SAMPLES = 32 * SAMPLE_RATE // 10  # both are whole numbers of frames, of up to 80 ms
HOP_UNIT = SAMPLE_RATE // 100  # every model's frame is a multiple of this


def list_window_starts(sample_count: int) -> range:
    return range(0, sample_count - OVERLAP_SAMPLES, WINDOW_SAMPLES - OVERLAP_SAMPLES)


def find_context(span: tuple[int, int], sample_count: int) -> tuple[int, int]:
    """Return the shortest part of a recording that gives `span` the logits that it has in the whole."""
    if sample_count <= MAX_UNWINDOWED_SAMPLES:
        return 0, sample_count
    all_starts = list_window_starts(sample_count)
    starts = [start for start in all_starts if start < span[1] and span[0] < start + WINDOW_SAMPLES]
    end = min(starts[-1] + WINDOW_SAMPLES, sample_count)
    is_unwindowed = len(starts) > 1 and end - starts[0] <= MAX_UNWINDOWED_SAMPLES
    return starts[0] - all_starts.step * is_unwindowed, end


def find_join_frame(before: Tensor, after: Tensor, blank: int) -> int:
    """The frame at which to change windows: the one nearest the middle in which both give one letter.

    Letters come a little earlier or later in each window, so a change between letters could lose one.
    """
    ours, theirs = before.argmax(-1), after.argmax(-1)
    shared, middle = ((ours == theirs) & (ours != blank)).nonzero()[:, 0].tolist(), len(ours) // 2
    return min(shared, key=lambda frame: abs(frame - middle), default=middle)


def compute_windowed_logits(measure: Callable[[Any], Tensor], audio: Audio | Tensor, blank: int) -> Tensor:
    """Frames x tokens for all of the audio, where `measure` gives them for a window."""
    starts = show_progress(list_window_starts(len(audio)), "windows")
    windows = (measure(audio[start : start + WINDOW_SAMPLES]) for start in starts)
    parts, last, used = [], next(windows), 0
    step = (WINDOW_SAMPLES - OVERLAP_SAMPLES) // (HOP_UNIT * round(WINDOW_SAMPLES / len(last) / HOP_UNIT))
    for logits in windows:
        shared = min(len(last) - step, len(logits))
        index = find_join_frame(last[step : step + shared], logits[:shared], blank)
        parts.append(last[used : step + index])
        last, used = logits, index
    return torch.cat([*parts, last[used:]])
