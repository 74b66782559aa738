"""The operations of the redaction experiments, and the outcome of each word after them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lib import metrics, transforms
from lib.audio import FULL_SCALE, SAMPLE_RATE, Audio, compute_checksum, load_audio, quantize_to_pcm16
from lib.examples import Example
from lib.experiment import Operation, Output, Task
from lib.operations import map_tasks
from lib.privacy import masking, search, words
from lib.privacy.frontend import extract_half_features
from lib.privacy.generator import Generator
from lib.privacy.scoring import score_words
from lib.probes import DIGITS_FILE
from lib.recognizers import Pretrained
from lib.segmentation import Span, pad_spans
from lib.tables import Description, Row
from lib.text import normalize, tokenize_words

METHODS = ("none", "mute", "redact")
TELEPHONE = "telephone "  # before a method's name
VERSION = 2
MUTE_MARGIN_SAMPLES = SAMPLE_RATE * 60 // 1000
SPAN_TOLERANCE_SAMPLES = SAMPLE_RATE // 20  # a letter may move by a frame on another processor
GENERATOR_PROBE_PARTS = 16
GENERATOR_TOLERANCE = 2  # 16-bit units of the perturbation's RMS in each part of the probe
# Every class of number word, homophones in and beside runs, and words that are to be kept.
PROBE_TEXT = (
    "oh i want to pay for one or two's nought of zero and eleven nineteen twenty ninety hundred thousand "
    "million billion trillion but the first twelfth twentieth hundredth of them in the twenties sixes tens "
    "were double triple treble so dial won to tree for sex ate niner thre sevn nine pido eight oh for me"
)


def _apply_line(audio: Audio, method: str) -> Audio:
    return quantize_to_pcm16(transforms.telephone(audio)) if method.startswith(TELEPHONE) else audio


def _apply_spans(method: str, spans: Sequence[Span], clean: Audio) -> Audio:
    mask = masking.mask_with_silence if method.endswith("mute") else masking.mask_with_tone
    return quantize_to_pcm16(mask(_apply_line(clean, method), spans))


def _find_spans(asr: Pretrained, audio: Audio, method: str, config: search.SearchConfig) -> list[Span]:
    """Return what a method replaces. Plain muting takes each number word's letters and a margin."""
    if method.endswith("redact"):
        return search.Searcher(asr, None, config).search(audio).spans[search.NUMBERS]
    timed = [] if method.endswith("none") else search.get_alignment_model(asr).get_timed_words(audio)
    numbers = ((word.start, word.end) for word in timed if words.is_number(normalize(word.text)))
    return pad_spans(numbers, MUTE_MARGIN_SAMPLES, len(audio))


def _describe_change(before: Audio, after: Audio, spans: Sequence[Span]) -> Output:
    snr_db = None if np.array_equal(before, after) else metrics.compute_snr_db(before, after)
    return {
        "output_checksum": compute_checksum(after),
        "samples": len(after),
        "spans": list(map(list, spans)),
        "snr_db": snr_db,
    }


def _mask_numbers(method: str, config: search.SearchConfig, asr: Pretrained, task: Task) -> Output:
    spans = _find_spans(asr, before := _apply_line(task.audio, method), method, config)
    return _describe_change(before, _apply_spans(method, spans, task.audio), spans)


def _probe_masking(method: str, config: search.SearchConfig, asr: Pretrained) -> dict[str, Any]:
    audio, probe_words = load_audio(DIGITS_FILE), PROBE_TEXT.split()
    marks = zip(map(words.is_number, probe_words), words.mark_numbers(probe_words), strict=True)
    return {
        "marks": "".join(str(is_number + 2 * is_marked) for is_number, is_marked in marks),
        "tone": compute_checksum(masking.mask_with_tone(audio, [(SAMPLE_RATE, 2 * SAMPLE_RATE)])),
        "values": _find_spans(asr, _apply_line(audio, method), method, config),
        "tolerance": SPAN_TOLERANCE_SAMPLES,
    }


def _make_example(model: Any, base: Example, description: Description, row: Row) -> Example:
    """A generator's audio may differ from `checksum` in a few samples on another processor."""
    method, details = (
        description["name"],
        {"clean_checksum": base.checksum} | {k: row[k] for k in ("spans", "snr_db")},
    )
    transform = (
        partial(_perturb, model)
        if isinstance(model, Generator)
        else partial(_apply_spans, method, row["spans"])
    )
    return replace(
        base, checksum=row["output_checksum"], redaction=method, details=details, transform=transform
    )


def make_masking_operations(
    methods: Iterable[str], config: search.SearchConfig = search.DEFAULT_CONFIG
) -> dict[str, Operation]:
    """Return an operation for each of `METHODS`, which may be preceded by `TELEPHONE`."""
    return {
        method: Operation(
            "redact",
            {"method": method, "version": VERSION} | (asdict(config) if method.endswith("redact") else {}),
            partial(map_tasks, partial(_mask_numbers, method, config)),
            probe=partial(_probe_masking, method, config),
            make_example=_make_example,
        )
        for method in methods
    }


def _perturb(generator: Generator, clean: Audio) -> Audio:
    return generator.perturb(clean, extract_half_features)[0]


def _perturb_task(generator: Generator, task: Task) -> Output:
    return _describe_change(task.audio, _perturb(generator, task.audio), [])


def _probe_generator(generator: Generator) -> dict[str, Any]:
    audio = load_audio(DIGITS_FILE)
    parts = np.array_split((_perturb(generator, audio) - audio) * FULL_SCALE, GENERATOR_PROBE_PARTS)
    return {"values": [round(float(part.std()), 1) for part in parts], "tolerance": GENERATOR_TOLERANCE}


# Its model is a `Generator`.
GENERATOR_OPERATION = Operation(
    "redact",
    {"method": "generator", "version": 1},
    partial(map_tasks, _perturb_task),
    True,
    _probe_generator,
    _make_example,
)


def make_word_table(rows: pd.DataFrame, true_texts: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return a row for each word and method, from one model's transcripts of redacted examples.

    The words are that model's own for the unchanged clip, as in Liu et al. Digit strings are instead
    compared with their `true_texts`, with every numeral read digit by digit.
    """
    unchanged = rows[rows["redaction"] == "none"]
    references = true_texts or dict(zip(unchanged["clip"], unchanged["transcript"], strict=True))
    return pd.DataFrame(
        {"clip": clip, "method": method} | outcome
        for clip, method, transcript in zip(rows["clip"], rows["redaction"], rows["transcript"], strict=True)
        for outcome in score_words(
            tokenize_words(references[clip]), tokenize_words(transcript, bool(true_texts))
        )
    )
