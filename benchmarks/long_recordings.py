"""Time, peak memory and errors on one and ten minutes of speech, with each call in a process of its own."""

import json
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import jiwer
import numpy as np
import pandas as pd
from machine import measure_seconds, save_results
from speech import concatenate_clips, list_test_clips

import lib
from lib.audio import SAMPLE_RATE
from lib.examples import get_results_directory
from lib.privacy.masking import mask_with_silence
from lib.redaction_operations import MUTE_MARGIN_SAMPLES
from lib.storage import read_table

RESULTS = get_results_directory("test-clean")


def count_word_errors(clips, transcript):
    """Beside them, the errors of the same utterances as stored, transcribed one at a time."""
    errors = jiwer.process_words(" ".join(clip.text for clip in clips), lib.normalize(transcript))
    tables = read_table(RESULTS / "redacted-transcripts.csv"), read_table(RESULTS / "noise.csv")
    apart = pd.concat(tables).query("condition == 'none' and set in ('none', 'set0')")
    apart = apart[apart["operation"].isin(tables[1]["operation"])]  # wav2vec2's
    apart = apart.drop_duplicates("clip").set_index("clip").loc[[clip.clip for clip in clips]]
    return {
        "words": apart["words"].sum(),
        "word_errors": errors.substitutions + errors.deletions + errors.insertions,
        "deleted": errors.deletions,
        "word_errors_apart": apart["word_errors"].sum(),
        "deleted_apart": jiwer.process_words([c.text for c in clips], list(apart["transcript"])).deletions,
    }


def find_unmasked_numbers(clips, result):
    """Of the number words that wav2vec2 timed in single utterances, those left partly uncovered."""
    muted = read_table(RESULTS / "redactions.csv").query("condition == 'mute'")
    stored_spans, start, left = dict(zip(muted["clip"], map(json.loads, muted["spans"]), strict=True)), 0, []
    covered = mask_with_silence(
        np.ones(len(result.audio)), np.rint(np.array(result.spans) * SAMPLE_RATE).astype(int)
    )
    for clip in clips:
        for first, last in stored_spans.get(clip.clip, []):
            if (
                covered[start + first + MUTE_MARGIN_SAMPLES : start + last - MUTE_MARGIN_SAMPLES].mean()
                > 0.25
            ):
                left.append(f"{clip.clip} at {(start + first) / SAMPLE_RATE:.1f} s")
            else:
                left.append("")
        start += len(clip.audio)
    return {"numbers": len(left), "numbers_left": ", ".join(filter(None, left))}


def measure(name, minutes):
    asr, found = lib.load_recognizer(device="cpu"), []
    call = type(asr).transcribe if name == "transcribe" else getattr(lib, name)
    clips, audio = next(concatenate_clips(list_test_clips(), 60 * minutes))
    call(asr, lib.load_corpus("bundled")[0].audio)  # loads the models
    row = {"call": name, "audio_seconds": len(audio) / SAMPLE_RATE}
    row["seconds"] = measure_seconds(lambda: found.append(call(asr, audio)))
    row["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    if name == "detect":
        return row | {"score": found[0].score, "threshold": found[0].threshold}
    return row | (find_unmasked_numbers if name == "redact" else count_word_errors)(clips, found[0])


def main():
    rows = []
    for minutes in (1, 10):
        for name in ("transcribe", "redact", "detect", "recover"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                rows.append(fresh.submit(measure, name, minutes).result())
            print(rows[-1], flush=True)
    save_results("long_recordings", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
