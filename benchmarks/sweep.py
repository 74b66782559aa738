"""A sweep's throughput, beside a plain transformers loop and the limit that matrix products set."""

import os
import tempfile
import time
from functools import partial
from itertools import batched
from pathlib import Path

import pandas as pd
import torch
from machine import save_results
from torch.utils.flop_counter import FlopCounterMode

import lib
from lib.audio import SAMPLE_RATE
from lib.defenses.conditions import get_conditions
from lib.experiment import run_experiment
from lib.operations import make_transcribe_operations
from lib.parallel import count_workers, run_jobs
from lib.recognizers import kernels
from lib.store import Store
from lib.transforms import apply_transform

CONDITIONS = get_conditions(["q=7", "k=3", "n=2 db2", "n=2 db6 then q=4"])
EXAMPLES = 40
SIDE = 1536  # of the square matrices


def run_plain_loop(asr, examples):
    """What a script would do: one process with every core, and the stock model."""
    for transform in CONDITIONS.values():
        for example in examples:
            audio = apply_transform(transform, example.audio, 0)
            with torch.no_grad():
                logits = asr.model(
                    **asr.extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
                ).logits
            yield lib.normalize(asr.tokenizer.decode(logits[0].argmax(-1)))


def run_padded_batches(asr, examples):
    """The path of a GPU, on every core of the CPU, with clips of similar length together."""
    audios = [apply_transform(each, example.audio, 0) for example in examples for each in CONDITIONS.values()]
    for batch in batched(sorted(audios, key=len), 8):
        asr._transcribe_padded(batch)


@torch.no_grad()
def measure_product_rate():
    """One core's best float32 operations a second, by whichever library is quicker."""
    rows, layers = torch.randn(SIDE, SIDE), [torch.nn.Linear(SIDE, SIDE)]
    if kernels.is_available(rows.device):
        layers.append(kernels.Linear(layers[0], torch.float32, torch.float32))
    times = []
    for layer in layers * 40:
        start = time.perf_counter()
        layer(rows)
        times.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(times)


def count_flops_per_second(asr, audio):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        asr.model(torch.tensor(audio)[None])
    return counter.get_total_flops() / len(audio) * SAMPLE_RATE


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MISHEARD_CACHE"] = directory
        asr, examples = lib.load_recognizer(device="cpu"), lib.load_examples("test")
        examples, spare = examples[:EXAMPLES], examples[-8:]
        audio_seconds = len(CONDITIONS) * sum(len(example.audio) for example in examples) / SAMPLE_RATE
        seconds = {}

        def time_job(what, job):
            start = time.perf_counter()
            result = job()
            seconds[what] = time.perf_counter() - start
            return result

        operations = make_transcribe_operations(CONDITIONS)
        sweep = partial(run_experiment, "sweep", asr, operations, store=Store(Path(directory)))
        time_job("starting", lambda: sweep(spare))
        starting = seconds.pop("starting")
        plain = time_job("plain transformers loop", lambda: list(run_plain_loop(asr, examples)))
        time_job("padded batches", lambda: run_padded_batches(asr, examples))
        rows = time_job("sweep", lambda: sweep(examples).table)
    rate = sum(each for _, each in run_jobs(measure_product_rate, [()] * count_workers(None), "products"))
    cost = count_flops_per_second(asr, examples[0].audio)
    seconds["matrix-multiply limit"] = audio_seconds * cost / rate
    table = pd.DataFrame(
        {"what": list(seconds), "audio_seconds_per_second": [audio_seconds / s for s in seconds.values()]}
    )
    metadata = {
        "audio_seconds": audio_seconds,
        "transcripts": len(plain),
        "equal_transcripts": int((rows["transcript"] == plain).sum()),
        "warm_up_seconds": starting,
        "gflop_per_audio_second": cost / 1e9,
        "gflop_per_second": rate / 1e9,
    }
    save_results("sweep", table, **metadata)
    print(table.round(1).to_string(index=False), metadata, sep="\n")


if __name__ == "__main__":
    main()
