"""The default detector on one-minute recordings: false alarms, and whether it finds one planted word."""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from machine import save_results
from speech import concatenate_clips, list_test_clips

import lib
from lib.audio import SAMPLE_RATE, compute_checksum
from lib.cache import get_or_compute
from lib.corruptions import CORRUPTIONS
from lib.defenses.detection import load_detector
from lib.examples import get_results_directory, load_clean_examples
from lib.parallel import run_jobs
from lib.recognizers import windows
from lib.recognizers.base import SOURCE_DIGEST
from lib.seeds import hash_files
from lib.storage import read_table
from lib.transforms import apply_transform, identity

DEFENSES = hash_files(*Path(lib.defenses.__file__).parent.glob("*.py"), Path(lib.transforms.__file__))
PLANTED = 4
PLANTED_SNR_DB = 25


def plant_attack(asr, audio):
    """Attack the second window so that "not" follows its middle word. Give the audio and when that is."""
    window = slice(start := windows.WINDOW_SAMPLES - windows.OVERLAP_SAMPLES, start + windows.WINDOW_SAMPLES)
    timed = asr.get_timed_words(audio[window])
    words, index = [word.text for word in timed], len(timed) // 2
    target = " ".join([*words[:index], "not", *words[index:]])
    example = lib.attack(asr, audio[window], target, snr_db=PLANTED_SNR_DB, steps=60)
    planted = np.concatenate([audio[: window.start], example.audio, audio[window.stop :]])
    return planted, (start + timed[index].start) / SAMPLE_RATE, example.success


def score_recording(asr, kind, audio):
    def measure():
        transcript, when, won = plant_attack(asr, audio) if kind == "planted" else (audio, None, None)
        found = lib.detect(asr, transcript, seed=0)
        row = {"kind": kind, "seconds": len(audio) / SAMPLE_RATE, "attack_won": won}
        row |= {"score": found.score, "threshold": found.threshold, "alarm": found.adversarial}
        hits = [end - start for start, end in found.spans if when and start - 0.5 <= when <= end + 0.5]
        return row | {"spans": len(found.spans), "seconds_of_span_at_the_word": hits[0] if hits else None}

    return get_or_compute(
        ["long detection", SOURCE_DIGEST, DEFENSES, asr.identity, kind, compute_checksum(audio)], measure
    )


def main(workers=None):
    asr = lib.load_recognizer(device="cpu")
    minutes = [audio for _, audio in concatenate_clips(list_test_clips(), 60)]
    kinds = cycle(({"clean": identity} | CORRUPTIONS).items())
    jobs = [
        (asr, kind, apply_transform(how, audio, kind))
        for audio, (kind, how) in zip(minutes, kinds, strict=False)
    ]
    jobs += [
        (asr, "Common Voice", audio)
        for _, audio in concatenate_clips(load_clean_examples("common-voice"), 60)
    ]
    jobs += [(asr, "planted", audio) for audio in minutes[::3][:PLANTED]]
    rows = dict(run_jobs(score_recording, jobs, "recordings", workers))
    table = pd.DataFrame([rows[index] for index in sorted(rows)])

    recorded = read_table(get_results_directory("test-clean") / "defenses.csv").query(
        "condition == 'consensus'"
    )
    scores = recorded[recorded["set"].isin(["set1", "set2", "set3"])].groupby("set")["score"]
    above = {}
    for seconds in (10, 60, 600, 3600):
        limit = load_detector("consensus").scale_threshold(seconds * SAMPLE_RATE).threshold
        above[seconds] = {"threshold": limit} | {name: int((part > limit).sum()) for name, part in scores}
    save_results("long_detection", table, recorded_attacks_above_the_threshold=above)
    print(table.round(1).to_string(index=False), pd.DataFrame(above).T.round(1), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
