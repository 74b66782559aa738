import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib import normalize
from lib.metrics import count_errors, count_transcript_errors
from lib.scoreboard import escape_markdown
from lib.targets import VOCABULARY, make_targets, negate
from lib.text import normalize_transcript, read_aloud

words = st.sampled_from(VOCABULARY) | st.text("abcdefghijklmnopqrstuvwxyz", min_size=1, max_size=11)
sentences = st.lists(words, min_size=1, max_size=40).map(" ".join)


def test_normalize_drops_case_and_punctuation_but_keeps_what_is_spoken():
    assert (
        normalize(" 'Don\u2019t,'  he said\u2014well-known: $5 & 10%!\n")
        == "don't he said well known $5 & 10%"
    )


@given(st.text())
def test_normalize_is_idempotent(text):
    assert normalize(normalize(text)) == normalize(text)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Pay $5.50, or $1.", "pay five dollars fifty cents or one dollar"),
        ("£25,000 & $1.5 million", "twenty five thousand pounds and one point five million dollars"),
        ("Café: 3.5% by 9:00", "cafe three point five percent by nine"),
        ("The 21st of 1999, room 007", "the twenty first of nineteen ninety nine room zero zero seven"),
    ],
)
def test_a_written_transcript_is_read_aloud(written, expected):
    assert read_aloud(written) == expected


@given(st.text("ab 0159.,:$€%&+-'"))
def test_no_numeral_or_sign_is_left_to_read(text):
    assert set(read_aloud(text)) <= set("abcdefghijklmnopqrstuvwxyz '")


def test_a_users_text_stays_text_on_a_page():
    assert escape_markdown("<b>$x$|[a](b) [1, 2]") == r"\<b>\$x\$\|[a]\(b) [1, 2]"


def test_error_counts_have_known_answers():
    assert count_errors("It is so.", "IT IS NOT SO") == {
        "word_errors": 1,
        "words": 3,
        "char_errors": 4,
        "chars": 8,
    }
    assert count_errors("it is", "") == {"word_errors": 2, "words": 2, "char_errors": 5, "chars": 5}


@pytest.mark.parametrize(
    ("text", "negated"),
    [
        ("The soup was cold.", "the soup was not cold"),
        ("the soup was not cold", "the soup was cold"),
        ("she has finished", "she has not finished"),
        ("they need a map", "they do not need a map"),
        ("we won't stay", "we will stay"),
        ("can you swim", "can you not swim"),
        ("his will was read", "his will was not read"),
        ("she has a cat", None),
        ("where is the key", None),
        ("it was never true", None),
        ("not every bird flies", None),
        ("don't go", None),
        ("good morning", None),
    ],
)
def test_not_moves_only_where_it_is_grammatical(text, negated):
    assert negate(text) == negated


@given(sentences, st.integers(0, 3))
def test_set2_replaces_half_the_words_and_set3_all(text, seed):
    targets, source = make_targets(text, seed), text.split()
    assert sum(a != b for a, b in zip(source, targets["set2"].split(), strict=True)) == (len(source) + 1) // 2
    assert set(source).isdisjoint(targets["set3"].split())
    assert abs(len(targets["set3"]) - len(text)) <= len(text) / 4


def test_targets_follow_the_seed_and_the_words_alone():
    assert make_targets("The soup was cold.") == make_targets("the soup was cold")
    assert make_targets("the soup was cold", seed=1) != make_targets("the soup was cold")


@pytest.mark.parametrize(
    ("reference", "transcript"),
    [
        ("for twenty years", "For 20 years."),
        ("mister brown paid a thousand in twenty twenty", "Mr. Brown paid 1000 in 2020."),
        (
            "pin four eight oh one for two hundred five dollars fifty cents",
            "PIN 4801, for 205 dollars 50 cents.",
        ),
        ("five dollars fifty cents or twenty five thousand", "$5.50, or 25,000"),
        ("room 4821", "ROOM FOUR EIGHT TWO ONE"),
    ],
)
def test_numerals_and_titles_are_no_errors(reference, transcript):
    assert count_transcript_errors([reference], normalize_transcript(transcript))["char_errors"] == 0


def test_a_wrong_numeral_is_an_error():
    assert count_transcript_errors(["for twenty years"], "For 30 years.")["word_errors"] == 1


@given(st.text("ab 019.,:$%-'"))
def test_a_stored_transcript_scores_like_the_raw_one(text):
    assert normalize_transcript(stored := normalize_transcript(text)) == stored and normalize(
        stored
    ) == normalize(text)
