"""The committed reference study."""

import lib
from lib import files, scoreboard
from lib.examples import get_results_directory, make_attack_table
from lib.splits import DEVELOPMENT_SPEAKERS
from lib.storage import read_table
from lib.targets import make_targets


def test_the_reference_corpus_is_split_by_speaker_and_can_grow():
    listed = read_table(get_results_directory("test-clean") / "clips.csv")
    assert listed["clip"].nunique() == 100 and (listed["samples"] < 3 * 16000).all()
    assert (listed["speaker"].isin(DEVELOPMENT_SPEAKERS) == (listed["split"] == "dev")).all()
    for split, size, speakers in (("dev", 20, 5), ("test", 40, 15)):
        examples = lib.load_examples(split)[: 4 * size]
        assert [example.set for example in examples] == ["set0", "set1", "set2", "set3"] * size
        assert [example.clip for example in examples[::4]] == list(
            listed["clip"][listed["split"] == split][:size]
        )
        assert len({example.speaker for example in examples}) >= speakers


def test_the_reference_attacks_share_one_procedure_and_reach_the_minimum_success_and_snr():
    examples = lib.load_examples("dev") + lib.load_examples("test")
    procedures = {
        str([e.details[key] for key in ("recognizer", "step_budget", "settings")]) for e in examples if e.path
    }
    sets = make_attack_table(examples).groupby("set")
    assert len(procedures) == 1 and (sets["success"].mean() >= 0.95).all()
    assert sets["snr_db"].median()["set1"] >= 30 and sets["snr_db"].median()["set3"] >= 20


def test_the_reference_attacks_follow_the_rule_and_hit(asr, real):
    real()
    examples = lib.load_examples("test")
    assert all(
        example.target == make_targets(example.text)[example.set] for example in examples if example.path
    )
    attacks = [example for example in examples[::13] if example.attack]
    assert all((lib.normalize(asr.transcribe(e.audio)) == e.target) == e.success for e in attacks)


def test_false_alarms_are_counted_on_400_clips_of_other_speakers():
    rows = read_table(get_results_directory("test-clean") / "defenses.csv").query("condition == 'consensus'")
    assert (rows["speaker"].isin(DEVELOPMENT_SPEAKERS) == (rows["split"] == "dev")).all()
    counts = rows.loc[rows["split"] == "test", "set"].value_counts()
    assert list(counts[["set0", "noisy", "reverberant", "Common Voice"]]) == [200, 85, 85, 30]


def test_the_readme_has_the_scoreboard_of_the_published_claims():
    (region,) = scoreboard.REGION.findall((files.ROOT / "README.md").read_text())
    assert region == scoreboard.format_scoreboard()
    assert all(f"[0{number}]" in region for number in range(1, 9))
