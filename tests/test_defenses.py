import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lib
from lib.audio import compute_checksum
from lib.defenses.detection import calibrate_threshold, compute_change_rate, compute_prefix_change_rate
from lib.defenses.fitted import load_fit
from lib.defenses.inor import compute_features, fit_router
from lib.examples import get_results_directory, load_clean_examples
from lib.rates import add_change_rates, compute_detection_metrics
from lib.storage import read_table
from lib.targets import has_negation

texts = st.text("ab ", max_size=12)


class LengthRecognizer:
    """A user's recognizer, with no identity: it says how many samples it was given."""

    def transcribe(self, audio):
        return str(len(audio))


def test_inors_features_are_cers_against_the_unfiltered_transcript():
    assert compute_features(["It is", "IT IS", "it is not", ""]) == [0, 0.8, 1]
    assert compute_features(["", "", "ab", ""]) == [0, 2, 0]


def test_the_router_learns_which_filter_moves_for_which_set():
    four = [
        ["same text"] + ["other words" if index == n else "same text" for index in (1, 2, 3)]
        for n in range(4)
    ]
    router = fit_router(four * 3, [0, 1, 2, 3] * 3, list("aaaabbbbcccc"))
    assert list(router.route(four[::-1])) == [3, 2, 1, 0]


@pytest.mark.parametrize("method", ["inor", "inor-published"])
def test_inor_works_at_once_on_clean_and_attacked_speech(asr, bundled, method):
    clean, attacked = bundled[8], bundled[11]
    assert lib.recover(asr, clean.audio, method=method) == asr.transcribe(clean.audio)
    assert compute_change_rate(attacked.text, lib.recover(asr, attacked.audio, method=method)) < 0.3
    assert lib.recover(asr, np.zeros(0, np.float32), method=method) == ""


def test_inor_is_fitted_in_one_call_and_routes_to_its_filters(bundled):
    recognizer, lengths = LengthRecognizer(), {"set1": 1, "set2": 2, "set3": 3}
    sets = {example.checksum: example.set for example in bundled}

    def keep(name):  # a filter that acts on its own set alone
        return lambda audio: audio[: lengths[name]] if sets[compute_checksum(audio)] == name else audio

    inor = lib.fit_inor(recognizer, bundled[:16], filters=[keep("set1"), keep("set2"), keep("set3")])
    transcript = [lib.recover(recognizer, example.audio, method=inor) for example in bundled[-4:]]
    assert transcript == [str(len(bundled[-4].audio)), "1", "2", "3"]
    with pytest.raises(ValueError, match=r"lib\.fit_inor"):
        inor(LengthRecognizer(), bundled[0].audio)


def test_a_fit_takes_names_and_can_be_pickled(tiny, bundled):
    inor = lib.fit_inor(tiny, bundled[:8], filters=["k=3", "q=8", "n=1 db2 then q=2"], workers=1)
    assert pickle.loads(pickle.dumps(inor))(tiny, bundled[9].audio) == inor(tiny, bundled[9].audio)
    with pytest.raises(ValueError, match="all four sets"):
        lib.fit_inor(tiny, bundled[:3])
    with pytest.raises(ValueError, match="three filters"):
        lib.fit_inor(tiny, bundled, filters="k=3")


@pytest.mark.parametrize(
    ("defense", "remedy"), [(partial(lib.recover, method="inor"), "fit_inor"), (lib.detect, "fit_detector")]
)
def test_a_bundled_defense_refuses_another_recognizer_or_method(asr, tiny, speech, defense, remedy):
    with pytest.raises(ValueError, match=f"fitted to facebook/wav2vec2.*{remedy}"):
        defense(tiny, speech)
    with pytest.raises(ValueError, match="unknown method 'magic'"):
        defense(asr, speech, method="magic")


@pytest.mark.parametrize(
    ("before", "after", "rate"),
    [
        ("it is", "IT IS!", 0),
        ("abcd", "abxd", 0.25),
        ("ab", "wxyz", 1),
        ("", "", 0),
        ("", "a", 1),
        ("a", "", 1),
    ],
)
def test_the_change_rate_has_known_answers(before, after, rate):
    assert compute_change_rate(before, after) == rate


@given(texts, texts)
def test_the_change_rate_is_a_fraction_and_zero_only_for_equal_text(before, after):
    assert 0 <= compute_change_rate(before, after) <= 1
    assert (compute_change_rate(before, after) == 0) == (lib.normalize(before) == lib.normalize(after))


def test_temporal_dependency_compares_the_start_alone():
    assert compute_prefix_change_rate("open the garage door", "OPEN THE") == 0
    assert compute_prefix_change_rate("open the garage door", "open she") == 1 / 8
    assert compute_prefix_change_rate("open the garage door", "") == 0  # as when speech starts late


@given(st.lists(st.integers(0, 30), min_size=20, max_size=60), st.sampled_from([0.06, 0.1, 0.5]))
def test_a_threshold_holds_its_rate_on_a_clip_that_it_has_not_seen(scores, rate):
    alarms = [
        score > calibrate_threshold(scores[:index] + scores[index + 1 :], rate)
        for index, score in enumerate(scores)
    ]
    assert np.mean(alarms) <= rate


def test_a_threshold_is_no_higher_than_needed_and_needs_enough_clips():
    assert calibrate_threshold(range(1, 100), 0.05) == 95
    with pytest.raises(ValueError, match="at least 19 clean clips, and there are 18"):
        calibrate_threshold(range(18), 0.05)


def test_detection_metrics_weigh_both_classes_alike():
    rows = pd.DataFrame({"set": ["set0"] * 4 + ["set1"] * 2 + ["set3"], "change": [0, 0, 0.1, 1, 0, 1, 1]})
    found = compute_detection_metrics(rows, 0.1)
    assert list(found.loc["set1"]) == pytest.approx([5 / 8, 2 / 3, 1 / 2, 4 / 7, 1 / 4])
    assert found.at["all", "recall"] == pytest.approx(2 / 3)


def test_the_noise_detector_works_at_once_and_can_be_scored(asr, bundled):
    detect = partial(lib.detect, method="noise")
    clean, attacked = (detect(asr, bundled[index].audio) for index in (8, 11))
    assert attacked.adversarial and not clean.adversarial and attacked.score > 0.5
    assert lib.detect(asr, bundled[11].audio, method="noise", seed=0) == attacked
    assert not detect(asr, np.zeros(0, np.float32)).adversarial
    scores = lib.evaluate(asr, bundled[8:12:3], detector=detect, per_clip=True, workers=1)["score"]
    assert list(scores) == [clean.score, attacked.score]


@pytest.mark.parametrize("method", ["noise", "temporal-dependency"])
def test_the_bundled_detectors_give_the_stored_scores(asr, real, method):
    real()
    name, examples = (
        load_fit("detectors")["methods"][method]["transform"],
        lib.load_examples("test")[:3],
    )
    rows = read_table(get_results_directory("test-clean") / "noise.csv")
    rows = add_change_rates(rows[rows["condition"].isin(["none", name]) & (rows["clip"] == examples[0].clip)])
    recorded = rows[rows["condition"] == name].set_index("set")["change"]
    assert [lib.detect(asr, e.audio, method).score for e in examples] == [recorded[e.set] for e in examples]


def test_a_detector_takes_any_transform_and_only_clean_clips(bundled):
    recognizer = LengthRecognizer()
    detector = lib.fit_detector(
        recognizer, lambda audio, rng: audio[: 30000 + rng.integers(1)], bundled, false_alarms=0.2
    )
    scores = [detector(recognizer, example.audio).score for example in bundled if example.set == "set0"]
    assert detector.threshold == max(scores) == 0.8
    assert lib.detect(recognizer, np.full(41111, 0.1), method=detector).adversarial


def test_thresholds_come_from_other_speakers_than_those_reported():
    clean, test = load_clean_examples("test-clean"), lib.load_examples("test")
    assert {e.speaker for e in clean if e.split == "dev"}.isdisjoint(e.speaker for e in test)


def test_a_negation_is_found_however_it_is_written():
    assert all(map(has_negation, ["It is NOT so", "it isn't", "i cannot"])) and not has_negation(
        "a knot is nothing"
    )


@pytest.mark.parametrize("call", [lib.detect, lib.recover])
def test_seed_and_rng_reach_a_fitted_random_defense(bundled, call):
    class Recorder:
        def transcribe(self, audio):
            checksums.append(compute_checksum(audio))
            return "some words"

    def record(**options):
        checksums.clear()
        call(asr, bundled[1].audio, method, **options)
        return sorted(checksums)

    asr, checksums = Recorder(), []
    if call is lib.detect:
        method = lib.fit_detector(asr, "uniform 50", bundled, false_alarms=0.2)
    else:
        method = lib.fit_inor(asr, bundled[:4], filters=["uniform 50"] * 3)
    assert record() == record(seed=0) != record(seed=1)
    rng = np.random.default_rng(5)
    assert record(rng=np.random.default_rng(5)) == record(rng=rng) != record(rng=rng)
    with pytest.raises(ValueError, match="not both"):
        record(seed=0, rng=rng)
