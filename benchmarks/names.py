"""Every public name and the command's start-up, on a small input and on one ten times as large."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from calls import CALL_RATE, list_test_calls
from machine import measure_seconds, save_results
from speech import concatenate_clips, list_test_clips

import lib
from lib.audio import SAMPLE_RATE
from lib.transforms import delay

STEPS = 5
TARGET = "open the garage door"


def run_python(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def list_startup_calls():
    command = [Path(sys.executable).with_name("misheard"), "--help"]
    yield "misheard --help", "", partial(subprocess.run, command, check=True, capture_output=True)
    yield "import lib", "", partial(run_python, "import lib")
    for name in ("spotter", "wav2vec2", "whisper-small"):
        yield (
            "load_recognizer, in a new process",
            name,
            partial(run_python, f"import lib; lib.load_recognizer({name!r})"),
        )


def list_audio_calls(asr, audio, directory):
    size, wav, mp3 = f"{len(audio) / SAMPLE_RATE:g} s", directory / "a.wav", directory / "a.mp3"
    yield "save_audio", size, partial(lib.save_audio, wav, audio)
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", wav, "-ar", "48000", "-ac", "2", mp3], check=True)
    yield "load_audio, 48 kHz stereo MP3", size, partial(lib.load_audio, mp3)
    yield "transcribe", size, partial(asr.transcribe, audio)
    attack = partial(lib.attack, asr, audio, TARGET, steps=STEPS)
    yield f"attack, {STEPS} steps", size, attack
    defense = lib.Defense(lambda *_: ("", 0), (delay,))
    yield f"attack through a Defense, {STEPS} steps", size, partial(attack, through=defense)
    for name in ("recover", "detect", "redact"):
        yield name, size, partial(getattr(lib, name), asr, audio)
    yield "redact_file, 48 kHz stereo MP3", size, partial(lib.redact_file, asr, mp3, directory / "b.mp3")
    yield "redact, by the generator", size, partial(lib.redact, asr, audio, method="generator")


def list_redaction_calls(asr, directory):
    _, samples, _ = next(list_test_calls())
    soundfile.write(path := directory / "call.wav", samples, CALL_RATE)
    size = f"{len(samples) / CALL_RATE:.0f} s"
    yield "redact_file, a stereo call", size, partial(lib.redact_file, asr, path, directory / "redacted.wav")
    command = [Path(sys.executable).with_name("misheard"), "redact", path, "--output", directory / "redacted"]
    for name in ("misheard redact", "misheard redact, resuming"):
        yield name, size, partial(subprocess.run, command, check=True, capture_output=True)


def list_other_calls(asr, audio, directory, scale):
    spotter, examples = lib.load_recognizer("spotter"), lib.load_examples("test")[: 4 * 2 * scale]
    genetic = partial(
        lib.genetic_attack, spotter, audio[: scale * SAMPLE_RATE], "up", mutation=1, generations=50
    )
    yield "genetic_attack, 50 generations", f"{scale} s", genetic
    yield "normalize", f"{10_000 * scale} words", partial(lib.normalize, "Don't wait. " * 5000 * scale)
    for number in range(count := 1000 * scale):
        (directory / f"{number}.wav").touch()
    rows = (f"{number}.wav,It costs ${number}." for number in range(count))
    (directory / "manifest.csv").write_text("\n".join(["path,text", *rows]))
    yield "load_corpus", f"{count} rows", partial(lib.load_corpus, directory)
    which = "bundled" if scale == 1 else "test"
    yield "load_examples", f"{len(lib.load_examples(which))} examples", partial(lib.load_examples, which)
    clips = lib.load_examples("test")[: 4 * 2 * scale : 4]
    options = {"snr_db": 30, "sets": ["set3"], "steps": STEPS, "output": directory / f"examples-{scale}"}
    yield (
        f"make_examples, {STEPS} steps",
        f"{len(clips)} clips",
        partial(lib.make_examples, asr, clips, **options),
    )
    train = partial(lib.train_universal_perturbation, asr, "bundled", steps=scale)
    yield "train_universal_perturbation", f"{scale} steps", train
    size = f"{len(examples)} examples"
    yield "evaluate", size, partial(lib.evaluate, asr, examples)
    yield "evaluate, from the cache", size, partial(lib.evaluate, asr, examples)
    yield "fit_inor, after that", size, partial(lib.fit_inor, asr, examples)
    yield (
        "fit_detector, after that",
        size,
        partial(lib.fit_detector, asr, "delay", examples, false_alarms=0.4),
    )


def list_calls(directory):
    yield from list_startup_calls()
    asr, (_, speech) = lib.load_recognizer(device="cpu"), next(concatenate_clips(list_test_clips(), 60))
    lib.evaluate(asr, lib.load_examples("bundled")[:8])  # starts the workers
    for _, _, call in list_audio_calls(asr, lib.load_corpus("bundled")[0].audio, directory):
        call()  # loads the models
    yield from list_redaction_calls(asr, directory)
    for scale, start in ((1, 30), (10, 0)):
        audio = np.array(speech[start * SAMPLE_RATE :][: 25 * scale * SAMPLE_RATE // 10])
        yield from list_audio_calls(asr, audio, directory)
        yield from list_other_calls(asr, audio, directory, scale)


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MISHEARD_CACHE"] = directory
        rows = [(name, size, measure_seconds(call)) for name, size, call in list_calls(Path(directory))]
    save_results("names", table := pd.DataFrame(rows, columns=["call", "input", "seconds"]))
    assert all(table["call"].str.contains(name).any() for name in lib.__all__)
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
