import pickle
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lib
from lib.audio import SAMPLE_RATE
from lib.examples import load_digit_examples
from lib.experiment import run_experiment
from lib.privacy import masking, redaction, search
from lib.privacy.scoring import score_words
from lib.privacy.windows import KEPT_MARGIN_SAMPLES, Window, locate_words
from lib.privacy.words import is_number, mark_numbers
from lib.recognizers.ctc import TimedText
from lib.recognizers.whisper import enable_timestamps
from lib.redaction_operations import make_masking_operations
from lib.segmentation import merge_spans
from lib.store import Store
from lib.text import tokenize_words

spans = st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000)), max_size=6)


def format_marks(words, marks):
    return " ".join(word.upper() if marked else word for word, marked in zip(words, marks, strict=True))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It cost 180.", "it cost one hundred and eighty"),
        ("In 1840, on the 21st", "in eighteen forty on the twenty first"),
        ("Call 07-55512", "call zero seven five five five one two"),
        ("9" * 400, " ".join(["nine"] * 400)),
    ],
    ids=range(4),
)
def test_numerals_are_spelt_out(text, words):
    assert tokenize_words(text) == words.split()


@pytest.mark.parametrize(
    "text",
    [
        "oh i want to pay for it",
        "send it to FIVE people",
        "room THREE OH NINE was built in the TWENTIES",
        "DOUBLE SEVEN and a HUNDRED on the FIFTH",
        "it is FIVE FOR TO NINE now",
        "it is NINE PIDO TO FOR THREE now",
        "send it to FIVE FIVE SIX ONE for me",
        "dial WON SEVEN SEVEN FOR",
        "knit ONE purl TWO then knit THREE more and FOUR",
    ],
)
def test_numbers_are_marked_with_misrecognized_words_among_them(text):
    words = text.lower().split()
    assert format_marks(words, mark_numbers(words)) == text


@pytest.mark.parametrize(
    ("timed_text", "transcript"),
    [
        ("pin FIG NINE please", "PIN: 59, please."),
        ("pinFIVENINEplease", "PIN: 59, please."),
        ("pin  please", "PIN: 59, please."),
        ("it is VERO TO A MINE TO no way", "It is 02892. No way to go."),
    ],
)
def test_a_word_is_located_where_the_alignment_model_misspells_joins_or_lacks_it(timed_text, transcript):
    letters = [TimedText(letter, 3000 * index, 3000 * index + 320) for index, letter in enumerate(timed_text)]
    found = locate_words(
        [Window([(0, 10**6)], letters)], [tokenize_words(transcript)], mark_numbers, is_tight=False
    )
    before, after = re.fullmatch(r"([a-z ]*[a-z])[A-Z ]+([a-z ]+)", timed_text).groups()
    start, end = letters[len(before) - 1].end, letters[-len(after)].start
    assert list(found) == [(start + KEPT_MARGIN_SAMPLES, end - KEPT_MARGIN_SAMPLES)]


@given(spans, st.integers(0, 100))
def test_a_tone_mask_keeps_nothing_of_the_hidden_sound_and_touches_nothing_else(given_spans, seed):
    audio, other = np.random.default_rng(seed).uniform(-1, 1, (2, 3000)).astype(np.float32)
    inside = masking.mask_with_silence(np.ones(3000), covered := merge_spans(given_spans)) == 0
    result = masking.mask_with_tone(audio, covered)
    assert np.array_equal(result, masking.mask_with_tone(np.where(inside, other, audio), covered))
    assert np.array_equal(result[~inside], audio[~inside])


def test_a_homophone_is_removed_for_the_paper_and_a_leak_for_us():
    output, transcript = "oh one cat has two or six and twenty", "oh won cat has two or beep and"
    outcomes = [tuple(each.values()) for each in score_words(output.split(), transcript.split())]
    assert outcomes[1] == ("one", False, True) and outcomes[4] == ("two", True, True)
    assert outcomes[6] == ("six", False, False) and outcomes[-1] == ("other number", False, False)
    assert [each["recognized"] for each in score_words(["a", "one"], [])] == [False, False]


def test_redact_hides_a_card_number_and_keeps_the_rest(asr, card):
    result = lib.redact(asr, card.audio)
    ((start, end),) = ([round(edge * 16000) for edge in span] for span in result.spans)
    assert np.array_equal(*(np.delete(audio, slice(start, end)) for audio in (result.audio, card.audio)))
    transcript = tokenize_words(
        enable_timestamps(lib.load_recognizer("whisper-tiny")).transcribe(result.audio)
    )
    assert not any(mark_numbers(transcript)) and {"card", "spring"} <= set(transcript)


@pytest.mark.slow
def test_redact_takes_any_words_and_any_recognizer(asr, speech):
    class EmptyRecognizer:
        def transcribe(self, audio):
            return ""

    transcript = asr.transcribe(lib.redact(EmptyRecognizer(), speech, words=["Front door"]).audio)
    assert "LOCKED" in transcript and "FRONT" not in transcript and "DOOR" not in transcript
    assert lib.redact(asr, speech).spans == lib.redact(asr, np.zeros(0, np.float32)).spans == []
    with pytest.raises(TypeError, match="a list"):
        lib.redact(asr, speech, words="door")
    with pytest.raises(ValueError, match="nothing to hide"):
        lib.redact(asr, speech, words=["?"])


@pytest.mark.slow
def test_listed_numbers_are_taken_as_typed_and_a_missing_entry_is_listed(asr):
    clip = lib.load_corpus("bundled-numbers")[1]
    result = lib.redact(asr, clip.path, words=["470-328-459", 4821, "Zebedee"])
    words = tokenize_words(asr.transcribe(result.audio))
    assert not any(map(is_number, words)) and {"please", "call", "before", "week"} <= set(words)
    assert result.unmatched == ["4821", "Zebedee"]


def test_a_search_that_does_not_converge_is_listed(asr, speech, monkeypatch):
    class AlwaysFive:
        def transcribe(self, audio):
            return "the front five is locked"

    monkeypatch.setattr(
        redaction, "Searcher", partial(search.Searcher, config=search.SearchConfig(max_passes=1))
    )
    result = lib.redact(AlwaysFive(), speech)
    assert result.spans and result.unmatched == ["numbers"]


@pytest.fixture(scope="module")
def digits(asr, card):
    """The first four digits of the card number."""
    words = asr.get_timed_words(card.audio)
    return card.audio[words[4].start - 1000 : words[8].start - 500]


@pytest.mark.parametrize(("gain_db", "pause_seconds"), [(0, 3), (-30, 0)])
@pytest.mark.slow
def test_digits_between_sentences_get_a_span_of_their_own_length(asr, speech, digits, gain_db, pause_seconds):
    pause = np.zeros(pause_seconds * SAMPLE_RATE)
    audio = np.concatenate([speech, pause, digits * 10 ** (gain_db / 20), pause, speech])
    audio += np.random.default_rng(0).normal(0, 1e-4, len(audio))
    ((start, end),) = np.array(lib.redact(asr, audio).spans) * SAMPLE_RATE - len(speech) - len(pause)
    assert -0.6 * SAMPLE_RATE < start < 500 and -500 < end - len(digits) < 0.6 * SAMPLE_RATE


@pytest.mark.slow
def test_a_card_number_under_an_equally_loud_voice_is_hidden(asr):
    card = lib.load_corpus("bundled-numbers")[1]
    held_out_model = enable_timestamps(lib.load_recognizer("whisper-small"))
    voice = np.concatenate([clip.audio for clip in lib.load_corpus("bundled") if clip.speaker == "john"])
    voice = np.resize(voice, len(card.audio))
    audio = (card.audio + voice * card.audio.std() / voice.std()) / 2
    before, after = (
        sum(map(is_number, tokenize_words(held_out_model.transcribe(each), True)))
        for each in (audio, lib.redact(asr, audio).audio)
    )
    assert before >= 6 and after == 0


@pytest.mark.slow
def test_a_phrase_in_real_speech_is_hidden_to_its_last_word(asr, real):
    audio = lib.load_audio(real("LibriSpeech/test-clean/7729/102255/7729-102255-0001.flac"))
    assert "FIFTY FIVE" in asr.transcribe(audio)
    words = asr.transcribe(lib.redact(asr, audio, words=["eighteen fifty five"]).audio).split()
    assert words and not {"EIGHTEEN", "FIFTY", "FIVE"} & set(words)


def test_whisper_with_timestamps_can_be_pickled():
    model = enable_timestamps(lib.load_recognizer("whisper-tiny"))
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is type(model) and copy.identity == model.identity and "timestamps" in model.identity


@pytest.mark.parametrize("word", ["nineteen", "billion", "twelfth", "twenties", "nought"])
def test_stored_spans_are_not_loaded_after_a_change_to_is_number(tiny, tmp_path, monkeypatch, word):
    examples, store = load_digit_examples("bundled-numbers")[:1], Store(tmp_path)
    run = partial(run_experiment, "a", tiny, make_masking_operations(["none"]), examples, store=store)
    run(), run()
    assert store.counts["a", "measured"] == 1
    monkeypatch.setattr("lib.privacy.words.is_number", lambda each: each != word and is_number(each))
    run()
    assert store.counts["a", "measured"] == 2


def test_every_search_parameter_is_in_the_key():
    default, changed = (
        make_masking_operations(["redact"], config)["redact"].config
        for config in (search.DEFAULT_CONFIG, search.SearchConfig(max_passes=9))
    )
    assert changed == default | {"max_passes": 9} != default
