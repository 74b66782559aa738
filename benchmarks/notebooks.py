"""Each notebook through `misheard run`, on a small input and on one ten times as large, and `verify`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from machine import measure_seconds, save_results
from speech import concatenate_clips, list_test_clips

import lib
from lib.audio import SAMPLE_RATE

# A tenth of the reference study's test clips. The development clips stay, since the stored choices do.
SMALL = {
    **dict.fromkeys(("01", "02", "03", "04"), ("test_clips", 4)),
    "05": ("command_clips", 27),
    "06": ("digit_clips", 12),
    "07": ("test_clips", 4),
    "08": ("adaptive_clips", 1),
}


def time_command(*arguments):
    """Seconds, from an empty cache and in a new directory."""
    with tempfile.TemporaryDirectory() as directory:
        output = ["--output", directory] if arguments[0] == "run" else []
        command = [Path(sys.executable).with_name("misheard"), *map(str, arguments), *output]
        variables = os.environ | {"MISHEARD_CACHE": directory}
        taken = measure_seconds(partial(subprocess.run, command, check=True, env=variables))
    return {"command": " ".join(map(str, arguments)), "seconds": taken}


def main():
    rows = [time_command("verify")]
    for number, small in SMALL.items():
        rows += [time_command("run", number, "-p", *small), time_command("run", number)]
    _, speech = next(concatenate_clips(list_test_clips(), 30))
    with tempfile.TemporaryDirectory() as directory:
        for length in (3, 30):
            lib.save_audio(path := Path(directory, "speech.wav"), speech[: length * SAMPLE_RATE])
            rows.append(
                time_command("run", "09", "-p", "audio", path) | {"command": f"run 09, on {length} s"}
            )
    save_results("notebooks", table := pd.DataFrame(rows))
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    main()
