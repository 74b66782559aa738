from functools import partial

import jiwer
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lib
from lib import transforms
from lib.defenses.conditions import CONDITIONS, condition, get_conditions
from lib.defenses.filters import THEN, list_pair_grids, swap_order
from lib.examples import get_results_directory
from lib.experiment import run_experiment
from lib.halving import list_round_sizes, run_successive_halving, search_grids, select_survivors
from lib.metrics import count_errors
from lib.operations import make_transcribe_operations
from lib.papers import load_paper_table
from lib.rates import compute_error_rates, estimate_difference, estimate_reduction, select_best
from lib.storage import read_table
from lib.store import Store
from lib.targets import SETS

REFERENCE = get_results_directory("test-clean")


def transcribe(asr, store, names, examples):
    operations = make_transcribe_operations(names)
    return run_experiment("filters", asr, operations, examples, store=store, workers=1).table


def make_rows(errors, names, clips):
    """A study's rows, with `errors(name, clip, set)` wrong out of 100."""
    table = pd.DataFrame([(n, c, s, errors(n, c, s)) for n in names for c in clips for s in SETS])
    table.columns = ["condition", "clip", "set", "char_errors"]
    return table.assign(word_errors=table["char_errors"], chars=100, words=100)


def test_names_mean_the_papers_settings(speech):
    by_hand = transforms.median_smooth(transforms.quantize(speech, 16), 5)
    assert np.array_equal(condition("q=4 then k=3")(speech), by_hand)
    assert np.array_equal(condition("n=2 db6")(speech), transforms.wavelet_denoise(speech, "db6", 2))
    with pytest.raises(ValueError, match="unknown transform 'k=0'"):
        condition("q=4 then k=0")


@pytest.mark.parametrize("pair", [name for name in load_paper_table("inor_table8").index if THEN in name])
def test_both_filters_of_a_pair_act_and_order_counts_with_a_wavelet(pair, bundled):
    chains = get_conditions([pair, swap_order(pair), *pair.split(THEN)]).values()
    both, backwards, *alone = (
        transforms.apply_transform(each, bundled[3].audio, 0).tobytes() for each in chains
    )
    assert both not in alone and (both != backwards) == ("db" in pair)


@given(st.integers(1, 10), st.integers(3, 10), st.lists(st.integers(-32768, 32767), min_size=1, max_size=60))
def test_quantization_and_the_median_commute(q, k, samples):
    audio, pair = np.float32(samples) / 32768, f"q={q} then k={k}"
    assert np.array_equal(condition(pair)(audio), condition(swap_order(pair))(audio))


def test_the_papers_table_6_repeats_its_second_filters():
    pairs, alone = load_paper_table("inor_table6"), load_paper_table("inor_tables2to4")
    assert len(pairs) == 96
    assert np.array_equal(pairs, alone.loc[[name.split(THEN)[1] for name in pairs.index]])


def test_rates_are_jiwers_over_the_corpus():
    truths, transcript = ["a long true sentence", "no"], ["a wrong true sentence", "go on"]
    rows = pd.DataFrame(map(count_errors, truths, transcript)).assign(condition="a", set="set0")
    assert compute_error_rates(rows, "wer").at["a", "set0"] == pytest.approx(jiwer.wer(truths, transcript))
    assert compute_error_rates(rows, "cer").at["a", "set0"] == pytest.approx(jiwer.cer(truths, transcript))


def test_comparisons_are_paired_by_utterance():
    rows = make_rows(
        lambda name, clip, _: 2 + 2 * clip if name == "none" else 1 + clip, ["none", "a"], range(20)
    )
    assert estimate_reduction(rows, "a") == pytest.approx((0.5, 0.5, 0.5))
    rows = make_rows(lambda name, clip, _: 3 * clip + (name == "none"), ["none", "a"], range(20))
    assert estimate_difference(rows.sample(frac=1, random_state=0), "a", "none") == pytest.approx(
        (-0.01,) * 3
    )


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 21), st.integers(0, 99))
def test_halving_finds_each_sets_best_when_every_clip_agrees(count, utterances, seed):
    names, clips, rng = [f"c{n}" for n in range(count)], list(range(utterances)), np.random.default_rng(seed)
    errors = {s: dict(zip(names, rng.permutation(count), strict=True)) for s in SETS}
    measure = partial(make_rows, lambda name, _, s: errors[s][name])
    asked = run_successive_halving(names, clips, measure)
    assert select_best(select_survivors(asked)) == select_best(measure(names, clips))
    assert not asked.duplicated(["condition", "clip", "set"]).any()
    assert set(asked.groupby("condition")["clip"].nunique()) <= set(list_round_sizes(utterances))


def test_full_grid_search_transcribes_every_pair_on_every_clip(tiny, bundled):
    rows, finalists = search_grids(list_pair_grids(1), bundled[:8], partial(transcribe, tiny, None), False)
    assert (rows.groupby("condition").size() == 8).all() and len(finalists) == 6


def test_stored_search_used_under_a_fifth_of_the_grid(asr, tmp_path):
    examples, store = lib.load_examples("dev"), Store(tmp_path, REFERENCE)
    rows, _ = search_grids(list_pair_grids(), examples, partial(transcribe, asr, store))
    samples = pd.Series({e.clip: e.details["samples"] for e in examples if e.path})
    assert rows["condition"].nunique() == 1240 and store.counts["filters", "measured"] == 0
    assert rows["clip"].map(samples).sum() < 1240 * 4 * samples.sum() / 5


def test_editing_a_filter_in_lib_measures_its_rows_again(asr, real, tmp_path, monkeypatch):
    real()
    monkeypatch.setattr(transforms, "GAUSSIAN_MEDIAN", 0.65)
    monkeypatch.setitem(CONDITIONS, "q=2", partial(lambda audio, step: audio // 2**-13 * 2**-13, step=4))
    names = ["k=3", "n=1 db2", "q=2 then k=3", "q=3"]
    transcribe(asr, Store(tmp_path, REFERENCE), names, lib.load_examples("test")[:1])
    assert list(read_table(tmp_path / "filters.csv")["condition"]) == ["n=1 db2", "q=2 then k=3"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("uniform 120", partial(transforms.uniform_noise, level=120)),
        ("Gaussian 2.5", partial(transforms.gaussian_noise, level=2.5)),
        ("q=12", partial(transforms.quantize, step=4096)),
        ("k=2", partial(transforms.median_smooth, window=3)),
        ("n=6 db8", partial(transforms.wavelet_denoise, wavelet="db8", level=6)),
    ],
)
def test_a_name_may_have_any_valid_value(speech, name, expected):
    assert np.array_equal(
        *(transforms.apply_transform(each, speech, 0) for each in (condition(name), expected))
    )
