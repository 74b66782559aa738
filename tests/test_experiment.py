import time
from functools import partial

import pandas as pd
import pytest

import lib
from lib import experiment, metrics
from lib.experiment import run_experiment
from lib.operations import make_transcribe_operations
from lib.store import Store
from lib.transforms import identity


class StubRecognizer:
    """Returns `transcript`, except for the probe, so that only a new measurement shows a change of it."""

    identity = "stub"

    def __init__(self, transcript):
        self.transcript, self.probe_length = transcript, len(lib.load_audio(lib.probes.SPEECH_FILE))

    def transcribe(self, audio):
        return "probe" if len(audio) == self.probe_length else self.transcript


def transcribe(asr, examples, conditions=("none",), store=None, **options):
    operations = make_transcribe_operations(conditions)
    return run_experiment("study", asr, operations, examples, store=store, workers=1, **options).table


def scale(audio, gain):
    return audio * gain


@pytest.fixture
def reference(tiny, bundled, tmp_path):
    conditions = {"none": identity, "scaled": partial(scale, gain=0.5)}
    transcribe(tiny, bundled[:4], conditions, Store(tmp_path / "reference"))
    (tmp_path / "reference/study.journal").unlink()
    return tmp_path / "reference"


@pytest.mark.parametrize(
    ("transform", "loaded"),
    [
        (partial(scale, gain=0.5), 4),
        (partial(lambda audio, gain: audio * gain, gain=0.5), 4),  # the key holds no Python name
        (partial(scale, gain=0.5000001), 0),
        (partial(lambda audio, gain: audio * gain + 1 / 32768, gain=0.5), 0),
        (partial(lambda audio, gain: (audio * gain).clip(-0.4, 0.4), gain=0.5), 0),
    ],
)
def test_only_rows_of_an_unchanged_condition_are_loaded(tiny, bundled, reference, transform, loaded):
    conditions, store = {"none": identity, "scaled": transform}, Store(reference.parent, reference)
    table = transcribe(tiny, bundled[:6], conditions, store)
    assert store.describe_counts() == f"study: {4 + loaded} rows loaded, {8 - loaded} measured."
    pd.testing.assert_frame_equal(table, transcribe(tiny, bundled[:6], conditions))


def test_rows_of_another_model_seed_or_audio_are_not_loaded(tiny, save_tiny_model, bundled, reference):
    store = Store(reference.parent, reference)
    transcribe(lib.load_recognizer(save_tiny_model(seed=1)), bundled[:4], store=store)
    transcribe(tiny, bundled[:4], store=store, seed=1)
    transcribe(tiny, bundled[4:8], store=store)
    assert store.describe_counts() == "study: 0 rows loaded, 12 measured."


def test_a_row_is_measured_once_and_a_name_may_be_redefined(tiny, bundled, tmp_path):
    store = Store(tmp_path)
    for examples in (bundled[:3], bundled[2:5]):
        assert list(transcribe(tiny, examples, ["q=3"], store)["checksum"]) == [e.checksum for e in examples]
    assert store.counts["study", "measured"] == 5
    transcribe(tiny, bundled[:1], {"q=3": identity}, store)
    assert store.counts["study", "measured"] == 6


def test_results_do_not_depend_on_order_or_batch_size(tiny, bundled):
    forward = transcribe(tiny, bundled[:5], ["uniform 200"], batch_size=1)
    backward = transcribe(tiny, bundled[4::-1], ["uniform 200"], batch_size=3)
    pd.testing.assert_frame_equal(forward, backward[::-1].reset_index(drop=True))


def test_recompute_reads_no_cache_and_no_earlier_row(bundled, tmp_path):
    def get_transcript(asr, store):
        return transcribe(asr, bundled[:1], store=store).at[0, "transcript"]

    old, new = StubRecognizer("old"), StubRecognizer("new")
    lib.evaluate(old, bundled[:1])  # fills the transcript cache
    for name in ("reference", "run"):
        get_transcript(old, Store(tmp_path / name))
    make_store = partial(Store, tmp_path / "run", tmp_path / "reference")
    assert get_transcript(new, make_store()) == "old"
    start = time.time()
    assert get_transcript(new, make_store(recompute_since=start)) == "new"
    assert get_transcript(old, make_store(recompute_since=start)) == "new"  # as a later notebook does


def test_target_matches_and_error_counts_follow_the_current_scorer(bundled, tmp_path, monkeypatch):
    asr, store = StubRecognizer(bundled[1].target), Store(tmp_path)
    before, scoring_id = transcribe(asr, bundled[1:2], store=store), experiment.get_scoring_id()

    def count_one_more(references, transcript):
        counts = metrics.count_transcript_errors(references, transcript)
        return counts | {"char_errors": counts["char_errors"] + 1}

    for name in ("count_transcript_errors", "_count_errors"):
        monkeypatch.setattr(experiment, name, count_one_more)
    monkeypatch.setattr("lib.examples.Example.has_local_text", False)
    after = transcribe(asr, bundled[1:2], store=store)
    assert experiment.get_scoring_id() != scoring_id and store.counts["study", "measured"] == 1
    assert before.at[0, "is_target"] and not after.at[0, "is_target"]
    assert after.at[0, "char_errors"] == before.at[0, "char_errors"] + 1
