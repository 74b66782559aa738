"""The one normalization that text goes through before it is compared, and numerals as words."""

import re
import unicodedata

from num2words import num2words
from rapidfuzz.distance import Levenshtein

DIGITS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")  # Liu et al.'s list
APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'"))
KEPT_PUNCTUATION = "'%&@#"  # these are spoken, so dropping them would change the words
CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents")}
SIGNS = {"%": "percent", "&": "and", "@": "at", "#": "number", "+": "plus", "=": "equals", "°": "degrees"}
AMOUNT = r"([$£€]?) ?\b(\d{1,3}(?:,\d{3}){1,4}|\d{1,12})(?:\.(\d+))?\b( (?:thousand|[mb]illion)\b)?"
TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor", "st": "saint"}
PLAIN_NUMERAL_OR_TITLE = rf"(?<![$£€])(?<!\d[.,:])\b(\d+|{'|'.join(TITLES)})\b(?![.,:]\d)"
MAX_CARDINAL_DIGITS = 12
SPECIAL_TOKEN = re.compile(r"<[^>]*>")  # of a CTC model, such as <unk>, which a target cannot hold


def normalize(text: str) -> str:
    """Return the form in which texts are compared: lower case, single spaces and no punctuation.

    Args:
        text: An apostrophe inside a word stays, as do numerals and the spoken signs % & @ #.

    Example:
        >>> lib.normalize("It's  LOCKED!")
        "it's locked"
    """
    text = unicodedata.normalize("NFKC", text.translate(APOSTROPHES)).lower()
    spaced = "".join(
        " " if unicodedata.category(c)[0] in "PC" and c not in KEPT_PUNCTUATION else c for c in text
    )
    return " ".join(filter(None, (word.strip("'") for word in spaced.split())))


def _verbalize_numeral(numeral: re.Match[str], digit_by_digit: bool) -> str:
    digits, suffix = numeral.groups()
    if digit_by_digit or len(digits) > 4 or digits[0] == "0":
        return f" {' '.join(num2words(int(digit)) for digit in digits)} "
    kind = "ordinal" if suffix else "year" if 1100 <= int(digits) < 2000 else "cardinal"
    return f" {num2words(int(digits), to=kind)} "


def tokenize_words(text: str, digit_by_digit: bool = False) -> list[str]:
    """The normalized words, with numerals spelt out. One of over four digits is read digit by digit."""
    pattern = r"(\d+)(st\b|nd\b|rd\b|th\b)?"
    return normalize(
        re.sub(pattern, lambda found: _verbalize_numeral(found, digit_by_digit), normalize(text))
    ).split()


def _verbalize_amount(found: re.Match[str]) -> str:
    sign, whole, fraction, scale = found.groups("")
    words = num2words(int(whole.replace(",", ""))) if sign or "," in whole else whole
    unit, small = CURRENCIES.get(sign, ("", ""))
    if sign and (whole != "1" or scale or len(fraction) not in (0, 2)):
        unit += "s"
    if sign and len(fraction) == 2 and not scale:
        return f" {words} {unit} " + (f"{int(fraction)} {small} " if int(fraction) else "")
    return f" {words} {' '.join(['point', *fraction]) if fraction else ''}{scale} {unit} "


def normalize_transcript(text: str) -> str:
    """Return `normalize(text)`, but with the punctuation inside numerals, which their reading needs."""
    parts = re.split(r"(?<=\d)([.,:])(?=\d)", text)
    return "".join(part if index % 2 else normalize(part) for index, part in enumerate(parts))


def verbalize_address(text: str) -> str:
    """Return `text` with the punctuation inside an e-mail or web address as words."""
    names = {".": " dot ", "_": " underscore ", "-": " dash ", "/": " slash "}
    return re.sub(r"(?<=\S)[._/-](?=\S)|(?<=\d )[._/-]", lambda match: names[match[0]], text)


def read_aloud(text: str) -> str:
    """A written transcript as a model that knows only English letters could give it: "five dollars"."""
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text.lower()))
    text = re.sub(AMOUNT, _verbalize_amount, re.sub(r"(?<=\d):00\b", "", text))
    signs = SIGNS | {sign: f"{unit}s" for sign, (unit, _) in CURRENCIES.items()}
    return " ".join(tokenize_words(text.translate({ord(sign): f" {word} " for sign, word in signs.items()})))


def _list_readings(digits: str) -> list[str]:
    """Return the usual ways to say a numeral: as `read_aloud` does, as a cardinal, in pairs and by digit."""
    readings = [digits, " ".join(digits), " ".join(digits).replace("0", "oh")]
    if len(digits) <= MAX_CARDINAL_DIGITS:
        cardinal = num2words(int(digits))
        readings += cardinal, cardinal.replace(" and ", " "), re.sub(r"^one (?=\w)", "a ", cardinal)
    if len(digits) in (3, 4):
        readings.append(num2words(int(digits), to="year"))
    return readings


def verbalize_like(text: str, other: str) -> str:
    """Return `text` in words, each numeral and title in the reading that brings it closest to `other`."""
    parts = re.split(PLAIN_NUMERAL_OR_TITLE, text, flags=re.IGNORECASE)
    for index in range(1, len(parts), 2):
        part, candidates = parts[index], {}
        for reading in _list_readings(part) if part.isdecimal() else (part, TITLES[part.lower()]):
            parts[index] = reading
            candidates[reading] = Levenshtein.distance(read_aloud("".join(parts)), other)
        parts[index] = min(candidates, key=candidates.__getitem__)
    return read_aloud("".join(parts))
