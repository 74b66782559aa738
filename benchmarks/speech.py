"""Long recordings made from real utterances of the test speakers, on which nothing was tuned."""

import numpy as np

from lib.audio import SAMPLE_RATE
from lib.examples import load_clean_examples, load_digit_examples
from lib.splits import DEVELOPMENT_SPEAKERS


def list_test_clips():
    """Speaker by speaker, in the order in which they were read."""
    clips = load_clean_examples("test-clean") + load_digit_examples("test-clean")
    return sorted((each for each in clips if each.speaker not in DEVELOPMENT_SPEAKERS), key=lambda e: e.clip)


def concatenate_clips(clips, seconds):
    """Runs of whole clips, each of which first reaches that length, with their audio end to end."""
    run, parts = [], []
    for clip in clips:
        run.append(clip)
        parts.append(clip.audio)
        if sum(map(len, parts)) >= seconds * SAMPLE_RATE:
            yield run, np.concatenate(parts)
            run, parts = [], []
