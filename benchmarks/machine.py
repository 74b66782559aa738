"""Time a call, and store a benchmark's table with the machine that it ran on."""

import platform
import re
import time
from pathlib import Path

import torch

from lib.recognizers.kernels import get_fastest_dtype
from lib.storage import write_metadata, write_table

RESULTS = Path(__file__).parent / "results"


def measure_seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": model[1] if model else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "gradient_dtype": str(get_fastest_dtype()),
        "threads": torch.get_num_threads(),
    }


def save_results(name, table, **metadata):
    write_table(RESULTS / f"{name}.csv", table)
    write_metadata(RESULTS / f"{name}.json", describe_machine() | metadata)
