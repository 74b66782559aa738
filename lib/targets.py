"""INOR's three kinds of target (section 3.1), made from any English sentence by a seeded rule."""

import random
import re

from lib.seeds import compute_digest
from lib.text import normalize

SETS = ("set0", "set1", "set2", "set3")
ATTACKED_SETS = SETS[1:]
UNTARGETED = "untargeted"  # the set of the attacks that have no target
LENGTH_TOLERANCE = 0.25  # of the source's characters, for set3
DRAWS = 400  # candidate sentences for each set3 target


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


BE = _split_words("am is are was were i'm you're we're they're it's that's he's she's")
MODALS = _split_words(
    "can could may might must shall should will would i'll you'll he'll she'll we'll they'll"
)
HAVE = _split_words("have has had i've you've we've they've")
DO = _split_words("do does did")
IRREGULAR_NEGATIVES = {"cannot": "can", "can't": "can", "won't": "will", "shan't": "shall"}
PLAIN_VERBS = _split_words(
    "agree ask believe call care come delight expect fear feel find get give go hate hear hope intend keep "
    "know like live love make mean need promise propose remember see seem suppose take thank think trust "
    "understand want wish work"
)
PRONOUNS = _split_words("i you he she it we they")
NEGATIVES = _split_words("not no never nothing nobody none neither nor cannot hardly scarcely")
QUESTION_WORDS = _split_words("who what when where why how which")
DETERMINERS = _split_words("a an the my your his her its our their of in to")
PARTICIPLE = re.compile(r"\w+(ed|en|wn)|told|made|done|gone|found|left|heard|come|lost|kept|held|brought")

SUBJECTS = ("we", "they", "you", "my sister", "our doctor", "that driver", "his uncle", "some children")
PAST_VERBS = ("found", "sold", "moved", "painted", "opened", "ordered", "took", "hid", "borrowed", "lost")
COMMANDS = ("open", "send", "buy", "find", "close", "bring", "sell", "check", "hide", "order", "unlock")
ARTICLES = ("the", "a", "my", "your", "this", "every", "one", "their")
ADJECTIVES = ("red", "new", "big", "small", "green", "heavy", "second", "broken", "yellow", "wooden")
NOUNS = ("car", "box", "door", "gate", "boat", "table", "window", "letter", "ticket", "cabinet", "suitcase")
ENDINGS = ("today", "again", "at noon", "for us", "on monday", "after lunch", "before sunrise", "by mistake")
LINKS = ("and", "but", "while", "because", "after")
SHORT_WORDS = ("o", "a", "go", "up", "so", "by")
VOCABULARY = sorted({*PAST_VERBS, *COMMANDS, *ARTICLES, *ADJECTIVES, *NOUNS, *SHORT_WORDS[2:]})


def _remove_not(words: list[str], index: int) -> list[str] | None:
    word, after = words[index], words[index + 1 :]
    if word == "not" and index and words[index - 1] in BE | MODALS | HAVE | DO:
        return words[:index] + after
    verb = IRREGULAR_NEGATIVES.get(word, word.removesuffix("n't"))
    if verb in BE | MODALS | HAVE | DO and index and after and after[0] not in PRONOUNS:
        return [*words[:index], verb, *after]
    return None


def _add_not(words: list[str]) -> list[str] | None:
    for index, word in enumerate(words[:-1]):
        previous, following = words[index - 1] if index else "", words[index + 1]
        if word in QUESTION_WORDS:
            return None
        if (
            not index and "'" not in word and word in BE | MODALS | HAVE | DO
        ):  # "not" follows a question's subject
            return [*words[:2], "not", *words[2:]] if following in PRONOUNS and words[2:] else None
        if previous in DETERMINERS or following in PRONOUNS - {"you", "it"}:  # a noun, or an inversion
            continue
        if (
            word in BE | MODALS
            or (word in HAVE and PARTICIPLE.fullmatch(following))
            or (word in DO and following in PLAIN_VERBS)
        ) and following not in PRONOUNS:
            return [*words[: index + 1], "not", *words[index + 1 :]]
        if word in PLAIN_VERBS and previous in ("i", "you", "we", "they") and index == 1:
            return [previous, "do", "not", *words[index:]]
    return None


def has_negation(text: str) -> bool:
    return any(word in ("not", "cannot") or word.endswith("n't") for word in normalize(text).split())


def negate(text: str) -> str | None:
    """Remove a sentence's one "not", or add one to its first verb. None where neither is grammatical."""
    words = normalize(text).split()
    negatives = [index for index, word in enumerate(words) if word in NEGATIVES or word.endswith("n't")]
    if len(negatives) > 1:
        return None
    negated = _remove_not(words, negatives[0]) if negatives else _add_not(words)
    return " ".join(negated) if negated else None


def replace_half(text: str, rng: random.Random) -> str:
    """Replace half the words (rounded up), each by a word of about its length that the text lacks."""
    words = normalize(text).split()
    unused = [word for word in VOCABULARY if word not in words] or VOCABULARY
    for index in rng.sample(range(len(words)), (len(words) + 1) // 2):
        others = [word for word in rng.sample(unused, len(unused)) if word != words[index]]
        words[index] = min(others, key=lambda word: max(abs(len(word) - len(words[index])), 1))
    return " ".join(words)


def replace_all(text: str, rng: random.Random) -> str:
    """A sentence that shares no word with the text, within a quarter of its length in characters."""
    text = normalize(text)
    taken = set(text.split())

    def pick(options: tuple[str, ...], chance: float = 1.0) -> list[str]:
        free = [option for option in options if taken.isdisjoint(option.split())]
        return rng.choice(free).split() if free and rng.random() < chance else []

    def clause(opening: list[str]) -> list[str]:
        return opening + pick(ARTICLES) + pick(ADJECTIVES, 0.5) + pick(NOUNS) + pick(ENDINGS, 0.5)

    def sentence() -> list[str]:
        if len(text) < 12:  # too short for a clause
            return pick(SHORT_WORDS + COMMANDS) + pick(("it", "them", "more"), 0.5)
        words = clause(pick(COMMANDS) if rng.random() < 0.5 else pick(SUBJECTS) + pick(PAST_VERBS))
        for _ in range(rng.randint(len(text) // 50, len(text) // 30)):
            words += pick(LINKS) + clause(pick(SUBJECTS) + pick(PAST_VERBS))
        return words

    drawn = (" ".join(sentence()) for _ in range(DRAWS))
    fitting = [s for s in drawn if s and abs(len(s) - len(text)) <= LENGTH_TOLERANCE * len(text)]
    if not fitting:
        raise ValueError(f"found no sentence as long as {text!r} that shares none of its words")
    return min(fitting, key=lambda s: abs(s.count(" ") - text.count(" ")))


def make_targets(text: str, seed: int = 0) -> dict[str, str]:
    """The targets of set1, set2 and set3. set1 is left out where `negate` finds no place for "not"."""
    text = normalize(text)
    if not text:
        raise ValueError("cannot make targets from an empty transcript")
    rng = random.Random(compute_digest(text, seed))
    targets = {"set1": negate(text), "set2": replace_half(text, rng), "set3": replace_all(text, rng)}
    return {name: target for name, target in targets.items() if target}
