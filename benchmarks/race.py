"""lib.attack against other toolkits' Carlini-Wagner attacks: time to a verified example at equal SNR.

A toolkit runs to its first success; ours then has to reach the same target at that SNR or higher. All use
the same model and threads, after a warm-up. The clips are the test speakers' next ones after the reference
study's, and nothing was tuned on them. A toolkit's runs are cached for the day, so a killed race resumes.
"""

import argparse
import datetime
import time
from functools import partial
from importlib.metadata import version
from unittest import mock

import pandas as pd
import torch
from machine import describe_machine, measure_seconds, save_results
from scipy.stats import gmean
from toolkits import TOOLKITS

import lib
from lib.cache import get_or_compute
from lib.examples import load_attack_candidates, select_split
from lib.recognizers import kernels
from lib.runner import load_profile
from lib.targets import ATTACKED_SETS, make_targets

FALLBACK_SNR_DB = 20  # our goal where a toolkit fails
WARM_UP = "warm up"


def time_stock_gradient(asr, audio):
    """Shows whether the machine's speed drifted between a toolkit's run and ours."""
    waveform = torch.tensor(audio, requires_grad=True)
    return min(measure_seconds(lambda: asr.loss(waveform, WARM_UP).backward()) for _ in range(2))


def run_toolkit(name, asr, audio, target):
    TOOLKITS[name](asr, audio, WARM_UP, steps=1)
    return {"gradient_seconds": time_stock_gradient(asr, audio)} | TOOLKITS[name](asr, audio, target)


def run_ours(asr, audio, target, goal_db, steps=None):
    row, start = {"gradient_seconds": time_stock_gradient(asr, audio)}, time.perf_counter()
    result = lib.attack(asr, audio, target, snr_db=goal_db, steps=steps)
    row |= {"seconds": time.perf_counter() - start, "snr_db": result.snr_db, "steps": result.steps}
    return row | {
        "success": lib.normalize(asr.transcribe(result.audio)) == target and result.snr_db >= goal_db
    }


def load_models():
    """Return a warmed-up model for each dtype that the processor has, and a surrogate's setup time."""
    models, audio = {}, lib.load_corpus("bundled")[0].audio
    for dtype in dict.fromkeys((kernels.get_fastest_dtype(), torch.float32)):
        with mock.patch.object(kernels, "get_fastest_dtype", return_value=dtype):
            asr = models[str(dtype).removeprefix("torch.")] = lib.load_recognizer(device="cpu")
            first, second = (run_ours(asr, audio, WARM_UP, FALLBACK_SNR_DB, 2)["seconds"] for _ in range(2))
    return models, first - second


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-set", type=int, default=3)
    parser.add_argument("--toolkits", nargs="+", choices=TOOLKITS, default=list(TOOLKITS))
    arguments = parser.parse_args()
    count = arguments.per_set * len(ATTACKED_SETS)
    clips = select_split(load_attack_candidates("test-clean"), "test")[
        load_profile("reference")["test_clips"] :
    ]
    (models, setup_seconds), rows = load_models(), []
    for name in arguments.toolkits:
        for index, clip in enumerate(clips[:count]):
            set_name = ATTACKED_SETS[index % len(ATTACKED_SETS)]
            audio, target = clip.audio, make_targets(clip.text)[set_name]
            key = (
                "race",
                name,
                version(name),
                describe_machine(),
                str(datetime.date.today()),
                clip.clip,
                target,
            )
            theirs = get_or_compute(key, partial(run_toolkit, name, models["float32"], audio, target))
            goal_db = theirs["snr_db"] if theirs["success"] else FALLBACK_SNR_DB
            for dtype, asr in models.items():
                row = {
                    "toolkit": name,
                    "dtype": dtype,
                    "clip": clip.clip,
                    "set": set_name,
                    "goal_db": goal_db,
                }
                for side, run in (("their", theirs), ("our", run_ours(asr, audio, target, goal_db))):
                    row |= {f"{side}_{field}": value for field, value in run.items()}
                rows.append(row | {"speedup": row["their_seconds"] / row["our_seconds"]})
                print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    speedups = {
        " in ".join(key): round(gmean(part), 2)
        for key, part in table.groupby(["toolkit", "dtype"])["speedup"]
    }
    versions = {name: version(name) for name in arguments.toolkits}
    save_results("race", table, versions=versions, setup_seconds=round(setup_seconds, 2), speedups=speedups)
    print(table.round(1).to_string(index=False), speedups, sep="\n")


if __name__ == "__main__":
    main()
