"""`lib.redact_file` on the test speakers of Harper Valley's stereo calls and of AN4's digit strings."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from calls import CALL_RATE, list_test_calls, list_test_utterances
from machine import save_results
from rapidfuzz.distance import LCSseq

import lib
from lib import segmentation
from lib.cache import get_or_compute
from lib.parallel import run_jobs
from lib.privacy.scoring import ALL_DIGITS
from lib.privacy.words import is_number
from lib.recognizers.base import SOURCE_DIGEST
from lib.recognizers.whisper import enable_timestamps
from lib.seeds import hash_files
from lib.statistics import bootstrap, compute_error_rate
from lib.text import DIGITS, tokenize_words

SOURCES = [*Path(lib.privacy.__file__).parent.glob("*.py"), Path(segmentation.__file__), Path(__file__)]
VERSION = SOURCE_DIGEST, hash_files(*SOURCES)
MIN_COVERED = 0.8  # of a hidden digit's duration
MAX_COVERED = 0.2  # of a kept word's duration


def score_call(asr, samples, sides):
    """Word times belong to the machine transcript, so only segments in which it is correct are scored."""
    with tempfile.TemporaryDirectory() as directory:
        soundfile.write(path := Path(directory, "call.wav"), samples, CALL_RATE)
        result = lib.redact_file(asr, path, path.with_stem("redacted"))
    counts = dict.fromkeys(("digits", "digits_hidden", "words", "words_kept"), 0)
    for channel, segments in sides:
        is_masked = np.zeros(len(samples) * 1000 // CALL_RATE + 10_000, bool)
        for start, end in result.get_sample_spans(1000, channel):
            is_masked[start:end] = True
        for segment in (each for each in segments if each["transcript"] == each["human_transcript"]):
            words = segment["transcript"].split()
            starts = np.add(segment["word_offsets_ms"], segment["start_ms"])
            for word, start, duration in zip(words, starts, segment["word_durations_ms"], strict=True):
                covered = is_masked[start : start + duration].mean()
                if word in (*DIGITS, "zero"):
                    counts["digits"] += 1
                    counts["digits_hidden"] += int(covered >= MIN_COVERED)
                elif not any(map(is_number, words)) and word[0] not in "[<":
                    counts["words"] += 1
                    counts["words_kept"] += int(covered <= MAX_COVERED)
    return counts | {"unconverged": bool(result.unconverged)}


def score_utterance(asr, held_out_model, path, words):
    """A digit is recovered if it is in the longest common subsequence of the true and transcribed digits."""
    with tempfile.TemporaryDirectory() as directory:
        result = lib.redact_file(asr, path, output_path := Path(directory, path.name))
        transcript = held_out_model.transcribe(lib.load_audio(output_path))
    expected, found = (
        [ALL_DIGITS[w] for w in each if w in ALL_DIGITS] for each in (words, tokenize_words(transcript, True))
    )
    hidden_count = len(expected) - LCSseq.similarity(expected, found)
    return {"digits": len(expected), "digits_hidden": hidden_count, "unconverged": bool(result.unconverged)}


def measure(corpus, name, score, *arguments):
    row = get_or_compute(["redaction benchmark", VERSION, corpus, name], lambda: score(*arguments))
    return {"corpus": corpus, "recording": name} | row


def main():
    asr, held_out_model = lib.load_recognizer(), enable_timestamps(lib.load_recognizer("whisper-small"))
    jobs = [("harper_valley", name, score_call, asr, *rest) for name, *rest in list_test_calls()]
    jobs += [
        ("an4", name, score_utterance, asr, held_out_model, *rest) for name, *rest in list_test_utterances()
    ]
    table = pd.DataFrame(row for _, row in sorted(run_jobs(measure, jobs, "recordings")))
    summary = {}
    for corpus, rows in table.groupby("corpus"):
        for total, part in (("digits", "digits_hidden"), ("words", "words_kept")):
            if rows[total].notna().all():
                estimate = bootstrap(compute_error_rate, rows[part], rows[total])
                summary[f"{corpus}: {part}"] = (
                    f"{rows[part].sum():.0f} of {rows[total].sum():.0f}, {estimate:.1%}"
                )
    print(*(f"{name} {value}" for name, value in summary.items()), sep="\n")
    save_results("redaction", table, summary=summary)


if __name__ == "__main__":
    main()
