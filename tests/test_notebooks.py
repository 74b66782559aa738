import nbformat
import pytest

import lib
from lib import files, runner
from lib.cli import main
from lib.defenses.fitted import load_fit
from lib.storage import read_table

NOTEBOOKS = runner.find_notebooks()


# The slow tests use the real model and train the generators.
FAST_OPTIONS = {
    "06": ["-p", "recipe", ""],
    "07": ["-p", "screened", "[INOR]"],
    "08": ["-p", "victim", "smoke"],
}
DEFENSE_NOTEBOOKS = runner.find_notebooks(["01", "02", "03", "04", "07", "08"])


def run_smoke(directory, *arguments):
    return main(["run", *arguments, "--profile", "smoke", "--workers", "1", "--output", str(directory)])


@pytest.fixture(scope="class")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("smoke")


class Smoke:
    """Each subclass goes to one process, in which later notebooks find the earlier ones' attacks and fits."""

    def test_a_notebook_runs_under_the_smoke_profile(self, notebook, directory, monkeypatch):
        monkeypatch.setenv("MISHEARD_DATA", str(directory / "no corpus"))
        assert run_smoke(directory, notebook.stem, *FAST_OPTIONS.get(notebook.stem[:2], [])) == 0
        captions = files.read_json(directory / "figures" / notebook.stem / "captions.json")
        assert captions and all(entry["title"].startswith("SMOKE TEST") for entry in captions.values())
        assert notebook.stat().st_size < 1e6


@pytest.mark.parametrize("notebook", DEFENSE_NOTEBOOKS, ids=lambda path: path.stem)
class TestDefenseNotebooks(Smoke):
    pass


@pytest.mark.parametrize("notebook", sorted({*NOTEBOOKS} - {*DEFENSE_NOTEBOOKS}), ids=lambda path: path.stem)
class TestOtherNotebooks(Smoke):
    pass


@pytest.mark.slow
def test_a_run_with_the_real_model_attacks_its_own_fit(tmp_path):
    assert run_smoke(tmp_path, "04", "08", "-p", "recognizer", "wav2vec2", "-p", "levels", "[50, 120]") == 0
    fitted = files.read_json(tmp_path / "results/bundled/detectors.json")["methods"]["noise"]
    operations = files.read_json(tmp_path / "results/bundled/adaptive-attacks.json")["operations"].values()
    used = {each["config"]["defense"]["threshold"] for each in operations if "defense" in each["config"]}
    assert used == {str(float(fitted["threshold"]))}
    assert fitted != load_fit("detectors")["methods"]["noise"]


@pytest.mark.slow
def test_the_generator_notebook_trains_its_generators(tmp_path):
    assert run_smoke(tmp_path, "06") == 0 and len(list(tmp_path.glob("generators/*/*.safetensors"))) == 4


@pytest.mark.slow
def test_an_own_defense_joins_the_leaderboard(tmp_path):
    (source,) = runner.find_notebooks(["07"])
    notebook = nbformat.read(source, 4)
    (cell,) = (cell for cell in notebook.cells if cell.source == "own_defenses = {}")
    cell.source = "own_defenses = {'$a_$': lambda audio: audio * 0}"
    nbformat.write(notebook, tmp_path / source.name)
    small = {
        "recognizer": "wav2vec2",
        "defenses": [],
        "screened": ["smoothing"],
        "steps": 1,
        "workers": 1,
        "output": str(run := tmp_path / "run"),
    }
    runner.run_notebook(tmp_path / source.name, runner.load_profile("smoke") | small)
    table = read_table(run / "figures" / source.stem / "leaderboard.csv").set_index(
        ["defense", "measure", "set"]
    )
    assert table.at[("own: $a_$", "CER", "attacked"), "value"] == 1


@pytest.mark.slow
def test_timit_runs_through_the_noise_notebook(tmp_path):
    for clip in lib.load_corpus("bundled"):
        path = tmp_path / "TIMIT/TEST/DR1" / clip.speaker.upper() / f"SX{clip.id[-1]}.WAV"
        lib.save_audio(path, clip.audio)
        path.with_suffix(".TXT").write_text(f"0 {len(clip.audio)} {clip.text.capitalize()}.\n")
    own = {
        "corpus": str(tmp_path / "TIMIT"),
        "voice_corpus": "",
        "steps": 2,
        "workers": 1,
        "output": str(tmp_path),
    }
    runner.run_notebook(runner.find_notebooks(["04"])[0], runner.load_profile("smoke") | own)
    captions = files.read_json(tmp_path / "figures/04_noise_detection/captions.json")
    assert "TIMIT, 1 utterances" in captions["detectors"]["caption"]


@pytest.mark.slow
def test_a_users_directory_is_reported_file_by_file(tmp_path, speech):
    lib.save_audio(tmp_path / "in/=call.WAV", speech)
    lib.save_audio(tmp_path / "in/more/blip.flac", speech[8000:9000])
    (tmp_path / "in/broken.m4a").touch()
    arguments = ["-p", "audio", str(tmp_path / "in"), "-p", "words", "[door]", "--output", str(tmp_path)]
    assert main(["run", "09", *arguments]) == 0
    report = read_table(tmp_path / "your_audio/report.csv").set_index("file")
    call, blip, broken = (report.loc[name] for name in ("'=call.WAV", "more/blip.flac", "broken.m4a"))
    assert call["attacked: heard"] == "OPEN THE GARAGE DOOR" and call["attacked: alarm"]
    assert "DOOR" in call["heard"] and "DOOR" not in call["redacted: heard"]
    assert "does not fit" in blip["attack"] and "cannot read" in broken["fault"]
    assert [path.name for path in tmp_path.rglob("*.redacted.wav")] == ["=call.WAV.redacted.wav"]
    assert blip["unmatched"] == "door"


@pytest.mark.slow
def test_a_second_run_keeps_earlier_rows_and_labels_only_what_happened(tmp_path, speech):
    for directory in ("monday", "tuesday", "tuesday"):
        lib.save_audio(path := tmp_path / directory / "call.wav", speech)
        assert (
            main(["run", "09", "-p", "audio", str(path), "-p", "demo_steps", "0", "--output", str(tmp_path)])
            == 0
        )
    report = read_table(tmp_path / "your_audio/report.csv")
    assert report["file"].nunique() == len(report) == 2 and report["attack"].str.startswith("failed").all()
    assert (report["covered (s)"] == "nothing found").all() and not list(tmp_path.glob("your_audio/*.wav"))
    captions = files.read_json(tmp_path / "figures/09_your_own_audio/captions.json")
    assert captions["recording_1"]["title"].startswith("One recording, unchanged")
