"""The genetic attack with a population scored in one batch, and scored member by member."""

import time
from dataclasses import astuple

import numpy as np
import pandas as pd
import torch
from machine import save_results

import lib
from lib.examples import load_clean_examples
from lib.recognizers.spotter import Spotter

ATTACKS = 10


class MemberByMember(Spotter):
    def scores(self, clips):
        return np.concatenate([Spotter.scores(self, clip[None]) for clip in clips])


def main():
    torch.set_num_threads(1)
    spotter = lib.load_recognizer("spotter", device="cpu")
    clips = [example for example in load_clean_examples("speech-commands") if example.split == "test"][
        -ATTACKS:
    ]
    rows = []
    ways = {"batch": spotter, "member by member": MemberByMember(*astuple(spotter))}
    for asr in ways.values():
        lib.genetic_attack(asr, clips[0].audio, "no", generations=5)
    for example in clips:
        for way, asr in ways.items():  # in turns, so that a slow spell falls on both
            audio, target = example.audio, asr.words[asr.label(example.text) - 1]
            start = time.perf_counter()
            result = lib.genetic_attack(asr, audio, target)
            outcome = {
                "seconds": time.perf_counter() - start,
                "generations": result.steps,
                "success": result.success,
            }
            rows.append({"way": way, "clip": example.clip} | outcome)
    save_results("genetic", table := pd.DataFrame(rows))
    print(table.groupby("way")[["seconds", "generations", "success"]].sum())


if __name__ == "__main__":
    main()
