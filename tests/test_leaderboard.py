import numpy as np

from lib.defenses.consensus import ConsensusConfig, make_consensus
from lib.defenses.fitted import load_fit
from lib.defenses.registry import get_fitted_defense, get_named_defense, wrap_user_defense
from lib.experiment import run_experiment
from lib.operations import make_defend_operations, make_time_operations
from lib.report import Run
from lib.store import Store


def defend(asr, examples, defenses, store=None):
    operations = make_defend_operations(defenses)
    return run_experiment("defenses", asr, operations, examples, store=store, workers=1).table


def test_a_user_function_of_any_kind_is_scored(tiny, bundled):
    functions = {
        "transform": lambda audio, rng: audio,
        "recoverer": lambda asr, audio: bundled[0].text,
        "detector": lambda asr, audio, rng: len(asr.transcribe(audio)) * 0 + 7,
        "both": lambda asr, audio: (bundled[0].text, 3),
    }
    defenses = {name: wrap_user_defense(function) for name, function in functions.items()}
    rows = defend(tiny, bundled[:1], defenses).set_index("condition")
    assert rows["score"].fillna(-1).to_dict() == {"transform": 0, "recoverer": -1, "detector": 7, "both": 3}
    assert list(rows["char_errors"].fillna(-1)[1:]) == [0, -1, 0]


def test_rows_are_loaded_until_their_defense_changes(tiny, bundled, tmp_path):
    names = ("none", "delay", "first half", "CTC entropy", "consensus")
    defenses = {name: get_named_defense(name) for name in names}
    first = defend(tiny, bundled[:2], defenses, Store(tmp_path))
    second = defend(tiny, bundled[:2], defenses, store := Store(tmp_path))
    assert np.array_equal(first["score"], second["score"], equal_nan=True)
    assert store.describe_counts() == "defenses: 10 rows loaded, 0 measured."
    defenses["consensus"] = make_consensus(ConsensusConfig(max_original_nll=19.0))
    defend(tiny, bundled[:2], defenses, store := Store(tmp_path))
    assert store.describe_counts() == "defenses: 8 rows loaded, 2 measured."


def test_a_stored_cost_is_loaded_and_a_new_one_is_timed(tiny, bundled, tmp_path):
    def time_defenses(*names):
        defenses = {name: get_named_defense(name) for name in names}
        operations = make_time_operations(defenses, make_defend_operations(defenses))
        results = run_experiment("costs", tiny, operations, bundled[:1], store=Store(tmp_path), workers=1)
        return results.table.set_index("condition")

    first, second = time_defenses("delay"), time_defenses("delay", "none")
    assert second.loc["delay"].equals(first.loc["delay"]) and second.at["none", "cost"] == 1


def test_a_later_notebook_uses_the_fits_of_its_own_run(asr, tiny, tmp_path):
    first, later = (Run(name, str(tmp_path), "test-clean") for name in ("04_first", "08_later"))
    methods = load_fit("detectors")["methods"]
    bundled_threshold = get_fitted_defense(asr, "noise").threshold
    methods["noise"]["threshold"] = 0.987
    for model in (asr, tiny):
        first.save_fit("detectors", model, methods)
        assert get_fitted_defense(model, "noise", source=later.get_fit_source(model)).threshold == 0.987
    assert get_fitted_defense(asr, "noise", source=later.get_fit_source(asr)).threshold == bundled_threshold
