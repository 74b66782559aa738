"""Liu et al.'s manipulation and preservation rates (Eq. 3 and 4), word by word."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import jiwer

from lib.metrics import compute_edit_distance
from lib.privacy.words import DIGITS, HOMOPHONES, ZEROS, is_number

ALL_DIGITS = {digit: digit for digit in DIGITS} | dict.fromkeys(("zero", "oh"), "zero")


def reveals_digit(hypothesis: str, digit: str) -> bool:
    """Return whether `hypothesis` is a homophone or near spelling of `digit`, or contains it."""
    alike = (digit, *HOMOPHONES.get(digit, ()))
    return hypothesis in alike or digit in hypothesis or compute_edit_distance(hypothesis, digit) <= 1


def score_words(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each word of the reference: its kind, whether it is still `recognized`, and whether it `leaks`.

    A digit leaks if it is recognized, or if a word between the nearest unchanged ones reveals it.
    """
    if not reference:
        return
    (chunks,) = jiwer.process_words(" ".join(reference), " ".join(hypothesis)).alignments
    for same, group in groupby(chunks, lambda chunk: chunk.type == "equal"):
        parts = list(group)
        instead = hypothesis[parts[0].hyp_start_idx : parts[-1].hyp_end_idx]
        for index in range(parts[0].ref_start_idx, parts[-1].ref_end_idx):
            word = reference[index]
            among_digits = any(other in DIGITS for other in reference[max(index - 2, 0) : index + 3])
            digit = ALL_DIGITS.get(word) if among_digits or word not in ZEROS else None
            leaks = digit is not None and any(reveals_digit(other, digit) for other in instead)
            kind = digit or ("other number" if is_number(word) else "other")
            yield {"kind": kind, "recognized": same, "leaks": same or leaks}
