"""An operation's output on bundled inputs. A stored row is loaded only while that output is unchanged."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from lib.audio import FULL_SCALE, Audio, load_audio
from lib.corruptions import CORRUPTIONS
from lib.defenses.defense import Defense
from lib.example_search import load_examples
from lib.files import BUNDLED
from lib.metrics import count_errors
from lib.seeds import make_rng
from lib.text import normalize
from lib.transforms import Transform, apply_transform

SPEECH_FILE = BUNDLED / "synthetic-ljspeech-1.flac"
DIGITS_FILE = BUNDLED / "numbers" / "synthetic-cori-digits-7.flac"
REFERENCE_TEXT = "It\u2019s 4 o'clock: the BRIDGE is well-built, isn't it?"
ATTACK_INDEX = 9  # of the bundled examples: a one-word attack
PROJECTION_COUNT = 8
TOLERANCE = 0.1  # 16-bit units RMS: about one sample in a hundred may round the other way


@cache
def _make_probe_audio() -> Audio:
    """Return speech between digital silence, then noise from one unit up to full scale; of odd length."""
    noise = make_rng("probe").uniform(-1, 1, 4000) * np.geomspace(1 / FULL_SCALE, 1, 4000)
    audio = np.concatenate([load_audio(SPEECH_FILE), noise], dtype=np.float32)
    return audio[: len(audio) - 1 + len(audio) % 2]


@lru_cache(maxsize=2)
def _make_directions(sample_count: int) -> np.ndarray:
    return make_rng("projections").standard_normal((PROJECTION_COUNT, sample_count))


def _project_output(transform: Transform) -> tuple[int, list[float]]:
    """Return the output's length and random projections. These differ as much as two outputs do in RMS."""
    output = apply_transform(transform, _make_probe_audio(), "probe").astype(np.float64) * FULL_SCALE
    return len(output), (_make_directions(len(output)) @ output / np.sqrt(max(len(output), 1))).round(
        3
    ).tolist()


@lru_cache(maxsize=4)
def _probe_model(asr: Any) -> dict[str, int]:
    return count_errors(REFERENCE_TEXT, asr.transcribe(load_audio(SPEECH_FILE)))


def probe_transform(transform: Transform, asr: Any) -> dict[str, Any]:
    sample_count, values = _project_output(transform)
    return {"model": _probe_model(asr), "samples": sample_count, "values": values, "tolerance": TOLERANCE}


def probe_defense(defense: Defense, asr: Any) -> dict[str, Any]:
    """Return what its branches and the corruptions do to audio, and its output for an attack, to a tenth."""
    transcript, score = defense.listen(asr, load_examples("bundled")[ATTACK_INDEX].audio, make_rng(0))
    outputs = [_project_output(each) for each in (*dict.fromkeys(defense.paths), *CORRUPTIONS.values())]
    log_score = 0 if math.isnan(score) else round(math.asinh(100 * score), 3)
    return {
        "model": _probe_model(asr),
        "samples": [sample_count for sample_count, _ in outputs],
        "transcript": None if transcript is None else normalize(transcript),
        "values": [*(value for _, values in outputs for value in values), log_score],
        "tolerance": TOLERANCE,
    }
