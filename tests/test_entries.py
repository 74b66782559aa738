import pytest
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words

from lib.privacy.entries import make_marker, make_prompt
from lib.privacy.words import tokenize_transcript


def mark_text(entry, text):
    """Return `text` in words, with the marked ones in upper case."""
    words = tokenize_transcript(text)
    marks = make_marker(entry)(words)
    return " ".join(word.upper() if is_marked else word for word, is_marked in zip(words, marks, strict=True))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("eighteen fifty five", "in EIGHTEEN FIFTY FIVE it was"),
        ("Christopher Wu", "ask CHRISTOPHER WOO to call"),
        ("Christopher Wu", "ask CHRISTOPHER WOULD to call"),
        ("acme bank", "at AC ME BANK that one bank"),
        ("alice", "tell ALISE that ALICE'S bank has one slice"),
        ("Geoff", "ask JEFF if he left"),
        ("Katherine", "ask CATHRYN about the weather"),
        ("Zoë", "ask ZOEY about the zoo"),
        ("Siobhan Nguyen", "ask SHIVON WIN to call"),
        ("Mr. Lee", "ask MISTER LEIGH and not mister brown"),
        ("front door", "the FRONT DOOR and the front porch"),
        ("jane.doe@example.com", "write to JANE DOT DOUGH AT EXAMPLE DOT COM today"),
        ("IBM", "she left I B M in may"),
        ("AB-1234", "plate A B ONE TWO THREE FOUR is mine"),
        ("4821", "it is FOR EIGHT TO ONE in room ninety seven"),
        ("4821", "it is FORTY EIGHT HUNDRED TWENTY ONE and five six seven three"),
        ("0042", "dial DOUBLE OH FORTY TWO now"),
        ("470-328-459", "call FOUR SEVEN OH THREE TWO EIGHT FOUR FIVE NINE today"),
        ("470-328-459", "call FOUR SEVEN OH THREE TWO EIGHT FOUR FIVE FIVE today"),
        ("1 (800) 555.0199", "call ONE EIGHT HUNDRED TRIPLE FIVE OH ONE NINETY NINE today"),
        ("4111 2233 9876 5432", "it ends in FIVE FOUR THREE TWO and has one chip"),
        ("100", "pay a HUNDRED to the one in charge"),
        ("$1,500.00", "pay FIFTEEN HUNDRED dollars"),
    ],
)
def test_an_entry_marks_its_whole_reading_and_nothing_else(entry, expected):
    assert mark_text(entry, expected.lower()) == expected


@pytest.mark.parametrize("entry", ["4821", "four eight two one", "forty-eight twenty-one"])
@pytest.mark.parametrize("text", ["4821", "4,821", "48-21", "4 8 2 1", "48.21"])
def test_a_number_matches_however_either_side_is_written(entry, text):
    first, *number, last = mark_text(entry, f"Use {text} today.").split()
    assert (first, last) == ("use", "today") and all(map(str.isupper, number))


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=4), st.sampled_from(["", "-", " "]))
def test_a_number_matches_when_read_as_any_cardinal_groups(groups, separator):
    reading = " ".join(tokenize_transcript(" ".join(map(num2words, groups))))
    marked = mark_text(separator.join(map(str, groups)), f"use {reading} today")
    assert marked == f"use {reading.upper()} today"


@given(st.text(max_size=12), st.text(max_size=30))
def test_any_entry_gives_a_mark_for_each_word(entry, text):
    words = tokenize_transcript(text)
    assert len(make_marker(entry)(words)) == len(words)


def test_the_prompt_of_a_long_list_starts_with_the_entry_that_sounds_most_like_the_transcript():
    entries = [*(f"Robert {number}" for number in range(300)), "Siobhan Nguyen"]
    prompt = make_prompt(entries, ["ask", "shivon", "new", "yen", "today"])
    assert prompt.startswith("Siobhan Nguyen, ") and len(prompt) < 300
