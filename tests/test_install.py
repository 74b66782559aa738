"""The package as a user installs it: from a wheel or a git URL, into an environment of its own."""

import os
import re
import shutil
import socket
import subprocess
import sys
import venv

import pytest

from lib import files, runner
from lib.defenses.fitted import load_fit
from lib.publish import list_fits
from lib.seeds import hash_files
from lib.storage import read_metadata

pytestmark = pytest.mark.slow
PIP = ["-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


class Installed:
    """The environment borrows the libraries from this one, and has its own misheard."""

    def __init__(self, directory, source):
        venv.create(directory / "env", system_site_packages=True, symlinks=True)  # as `python -m venv` does
        (directory / "no corpus").touch()  # a file, so that a download could not even start
        self.directory, self.variables = (
            directory,
            os.environ | {"MISHEARD_DATA": str(directory / "no corpus")},
        )
        self.run("python", *PIP, "install", *OFFLINE, "--ignore-installed", source)
        (self.package,) = directory.glob("env/lib/python3.*/site-packages/lib")
        self.as_installed = self.hash_contents()

    def hash_contents(self):
        return {path: hash_files(path) for path in self.package.rglob("*") if path.is_file()}

    def run(self, program, *arguments, code=0, **variables):
        command = [self.directory / "env/bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=self.directory, env=self.variables | variables, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, *PIP, "wheel", *OFFLINE, "--wheel-dir", directory, files.ROOT], check=True
    )
    return Installed(directory, *directory.glob("*.whl"))


@pytest.mark.parametrize("notebook", runner.find_notebooks(), ids=lambda path: path.stem)
def test_the_wheel_gives_the_published_numbers_without_a_corpus(wheel, notebook):
    is_own_audio = notebook.stem == "09_your_own_audio"  # its caption says whether the attack succeeded
    has_demo = "demo_steps" in runner.get_declared_parameters(notebook) and not is_own_audio
    short = ["-p", "demo_steps", "1"] if has_demo else []
    output = wheel.run("misheard", "run", notebook.stem, *short, "--output", "out")
    measured = set(re.findall(r"rows loaded, (\d+) measured", output))
    assert measured == (set() if is_own_audio else {"0"})
    for path in (files.FIGURES / notebook.stem).iterdir():
        again = (wheel.directory / "out/figures" / notebook.stem / path.name).read_bytes()
        assert again.startswith(b"\x89PNG") if path.suffix == ".png" else again == path.read_bytes()
    for path in list_fits(wheel.directory / "out"):  # what `lib` ships is what the notebook fits
        assert read_metadata(path)["methods"] == load_fit(path.stem)["methods"]
    assert wheel.hash_contents() == wheel.as_installed


def test_with_no_network_a_stored_model_loads_and_a_missing_one_is_named(wheel, asr):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "127.0.0.1"}
        assert "wav2vec2" in wheel.run("python", "-c", "import lib; print(lib.load_recognizer())", **hub)
        empty = str(wheel.directory / "no models")
        error = wheel.run("misheard", "run", "01", code=1, HF_HUB_CACHE=empty, **hub)
    assert "hf download {} --revision {}".format(*asr.source) in error and empty in error


def test_the_public_names_work_from_a_git_url(tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "figures", "__pycache__")
    clone = shutil.copytree(files.ROOT, tmp_path / "repository", ignore=ignored)
    identity = ["-c", "user.name=misheard", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run(["git", *identity, *arguments], cwd=clone, check=True, capture_output=True)
    installed = Installed(tmp_path, f"git+{clone.as_uri()}")
    program = """
import lib, lib.files
asr, examples = lib.load_recognizer(), lib.load_examples("bundled")
lib.save_audio("a.wav", examples[11].audio)
audio, clip = lib.load_audio("a.wav"), lib.load_corpus("bundled-commands")[0]
assert lib.normalize(asr.transcribe(audio)) == examples[11].target != lib.normalize(lib.recover(asr, audio))
assert lib.detect(asr, audio).adversarial and lib.redact(asr, examples[0].audio, ["door"]).spans
assert lib.redact(asr, audio, method="generator").audio.shape == audio.shape
assert lib.attack(asr, audio, "go", steps=1, through=lib.Defense(lambda *_: ("no", 0))).steps == 1
assert lib.genetic_attack(lib.load_recognizer("spotter"), clip.audio, "up", generations=1).transcript
inor = lib.fit_inor(asr, examples[:4], workers=1)
detector = lib.fit_detector(asr, "delay", examples[:8], false_alarms=0.4, workers=1)
assert lib.recover(asr, audio, inor) and len(lib.evaluate(asr, examples[:2], detector=detector, workers=1))
print(lib.files.PACKAGE)
"""
    assert installed.run("python", "-c", program).strip() == str(installed.package.resolve())
    installed.run("misheard", "run", "05", "--output", "out")
    assert any(tmp_path.glob("out/figures/05*/*.png")) and installed.hash_contents() == installed.as_installed
