from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lib


@pytest.mark.slow
def test_undefended_attacks_hit_and_a_delay_stops_them(asr, bundled):
    bare = lib.evaluate(asr, bundled[:8], workers=1)
    delayed = lib.evaluate(asr, bundled[:8], transform=lambda audio: np.pad(audio, (81, 0)), workers=1)
    assert list(bare.index) == ["set0", "set1", "set2", "set3"]
    assert (bare["target_rate"][1:] == 1).all() and delayed.loc["set3", "target_rate"] == 0
    assert delayed.loc["set3", "cer_high"] < bare.loc["set3", "cer_low"]


def test_a_transcript_does_not_depend_on_other_examples_order_or_workers(tiny, bundled):
    def noisy(audio, rng):
        audio += rng.normal(0, 0.01, len(audio)).astype(np.float32)
        return audio

    def rows(examples, **options):
        return lib.evaluate(tiny, examples, transform=noisy, per_clip=True, **options)

    table = rows(bundled, workers=2)
    pd.testing.assert_frame_equal(table, rows(bundled[::-1], workers=1)[::-1].reset_index(drop=True))
    assert rows(bundled[5:6])["transcript"][0] == table["transcript"][5]
    assert not table.equals(rows(bundled, seed=1, workers=1))


def test_a_recoverer_is_scored_against_the_true_text(bundled):
    class Mine:
        def transcribe(self, audio):
            return "The front door is open."

    table = lib.evaluate(Mine(), bundled[:4], recoverer=lambda asr, audio: asr.transcribe(audio))
    assert table["wer"].tolist() == [0.2] * 4 and table["clips"].tolist() == [1] * 4


def test_a_detector_is_scored_by_auc(bundled):
    def oracle(_asr, audio):
        return audio[:1000].any()  # the bundled clips open with digital silence

    table = lib.evaluate(None, bundled, detector=oracle)
    assert table["auc"].tolist() == [1] * 4 and table.loc["all", "clips"] == 18
    assert lib.evaluate(None, bundled, detector=lambda *_: 0)["auc"].tolist() == [0.5] * 4


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"transform": np.negative, "detector": max}, "only one"),
        ({"transform": lambda audio: audio * np.nan}, "NaN"),
        ({"transform": lambda audio: audio * 32768}, "divide"),
        ({"detector": lambda *_: np.nan}, "gave NaN"),
    ],
)
def test_an_invalid_defense_is_refused(tiny, bundled, options, reason):
    with pytest.raises(ValueError, match=reason):
        lib.evaluate(tiny, bundled[:2], workers=1, **options)


def test_a_numeral_scores_like_its_words(bundled):
    example = replace(bundled[0], source=replace(lib.load_corpus("bundled")[4], text="for twenty years"))
    table = lib.evaluate(None, [example], recoverer=lambda *_: "For 20 years.", per_clip=True)
    assert table.loc[0, ["word_errors", "words"]].tolist() == [0, 3]
