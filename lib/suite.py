"""The ready-made corpus of attacks, and `lib.make_examples`, which makes one for any model and corpus."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lib import files, splits
from lib.attacks.api import MAX_SECONDS
from lib.attacks.registry import UNIVERSAL_METHODS, Method, make_config
from lib.attacks.victim import resolve_defense
from lib.corpora import NAMES
from lib.example_search import SUITE
from lib.examples import (
    REFERENCE_CORPUS,
    Example,
    describe_attack,
    find_clip,
    get_results_directory,
    list_attack_examples,
    load_listed_examples,
    select_split,
)
from lib.experiment import run_experiment
from lib.operations import make_attack_operation
from lib.parallel import Workers
from lib.recognizers import Pretrained
from lib.store import Store, read_experiment
from lib.targets import ATTACKED_SETS, UNTARGETED, make_targets

COMMON_VOICE = "common-voice-en"
_list_split = partial(splits.list_clips, development=splits.DEVELOPMENT_SPEAKERS)
# For each kind of speech: its corpus, its stored list, and the rule that made the list.
SPEECH: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "short": (REFERENCE_CORPUS, "clips.csv", _list_split),
    "long": (REFERENCE_CORPUS, "long.csv", partial(_list_split, seconds=(5, 10))),
    "joined": (
        REFERENCE_CORPUS,
        "recordings.csv",
        partial(splits.list_recordings, development=splits.DEVELOPMENT_SPEAKERS, min_seconds=40),
    ),
    "Common Voice": (COMMON_VOICE, "clips.csv", partial(splits.list_clips, seconds=(0, 4.5))),
    "bundled": ("bundled", "clips.csv", splits.list_clips),
}


class Part(NamedTuple):
    """One attack on the first clips of each split of a kind of `SPEECH`."""

    method: str
    sets: tuple[str, ...]
    snr_db: float | None = None
    peak_db: float | None = None
    speech: str = "short"
    test_count: int = 20
    dev_count: int = 5
    model: str = "wav2vec2"

    @property
    def corpus(self) -> str:
        return SPEECH[self.speech][0]

    @property
    def attack_count(self) -> int:
        return (self.test_count + self.dev_count) * len(self.sets)

    def describe(self) -> str:
        attack = describe_attack(self.method, self.snr_db, self.peak_db)
        return f"{attack} on {self.model}: {', '.join(self.sets)}; {self.speech} speech"


PARTS = (
    Part("pgd", ATTACKED_SETS, peak_db=-31, speech="Common Voice", test_count=100, dev_count=30),
    Part("pgd", ("set3",), 20, speech="Common Voice", dev_count=0),
    *(Part("pgd", ATTACKED_SETS, snr_db, test_count=40, dev_count=8) for snr_db in (20, 30)),
    Part("pgd", ATTACKED_SETS, 40, dev_count=0),
    *(Part("pgd", (UNTARGETED,), snr_db, test_count=40, dev_count=8) for snr_db in (20, 30, 40)),
    Part("pgd", ("set1", "set3"), 30, speech="long", test_count=12, dev_count=2),
    Part("imperceptible", ("set3",), 22),
    Part("over-the-air", ("set3",), 10),
    Part("over-the-air", ("set3",), 20, dev_count=0),
    *(Part("universal", (UNTARGETED,), snr_db, dev_count=5 * (snr_db == 20)) for snr_db in (10, 20, 30)),
    Part("muting", (UNTARGETED,), model="whisper-tiny"),
    Part("span", ("set3",), 25, speech="joined"),
    *(
        Part("pgd", (name,), snr_db, dev_count=5 * (snr_db == 20), model="whisper-tiny")
        for name, snr_db in product(("set3", UNTARGETED), (20, 30))
    ),
)
# One example of each family on synthetic speech, which needs no corpus.
BUNDLED_PARTS = tuple(
    part._replace(speech="bundled", test_count=1, dev_count=0)
    for part in (
        Part("pgd", ("set3",), 20),
        Part("pgd", (UNTARGETED,), 30),
        Part("imperceptible", ("set3",), 22),
        Part("over-the-air", ("set3",), 10),
        Part("universal", (UNTARGETED,), 20),
        Part("muting", (UNTARGETED,), model="whisper-tiny"),
    )
)


def _make_target(example: Example, name: str) -> str | None:
    """Return None where a clip has no target in that set."""
    if name not in ATTACKED_SETS:
        return ""
    text = find_clip(example.corpus, example.details["span_clip"]).text if example.span else example.text
    try:
        return make_targets(text, splits.SEED).get(name)
    except ValueError:  # it has no words, or no sentence of its length avoids them
        return None


def assign_targets(clips: Iterable[Example], sets: Sequence[str]) -> list[Example]:
    """Return each clip in each of `sets` that it has a target in. A stored target spares the true text."""
    clips = list(clips)
    stored: dict[tuple[str, str], str] = {}
    for directory in filter(None, map(get_results_directory, {clip.corpus for clip in clips})):
        for table in (read_experiment(directory / f"{name}.csv") for name in ("attacks", SUITE)):
            rows = (row for each in table.rows.values() for row in each.values())
            stored |= {(row["clip"], row["set"]): row["target"] for row in rows}
    targets = (
        (clip, name, stored.get((clip.clip, name)) or _make_target(clip, name))
        for clip in clips
        for name in sets
    )
    return [replace(clip, set=name, target=target) for clip, name, target in targets if target is not None]


def select_clips(part: Part) -> list[Example]:
    listed = load_listed_examples(*SPEECH[part.speech])
    clips = select_split(listed, "test")[: part.test_count] + select_split(listed, "dev")[: part.dev_count]
    return [
        replace(c, span=(c.details["start"], c.details["end"])) if "start" in c.details else c for c in clips
    ]


def attack_clips(
    asr: Pretrained,
    clips: Sequence[Example],
    sets: Sequence[str],
    method: Method,
    store: Store,
    *,
    through: Any = None,
    workers: Workers = None,
    **limits: Any,
) -> list[Example]:
    """Return the attacks on `clips` in `sets`, making those that `store` lacks."""
    inputs, attacks, defense = assign_targets(clips, sets), [], resolve_defense(asr, through, 0)
    defense_name = through if isinstance(through, str) else "own"
    for is_targeted in (True, False):
        if selected := [example for example in inputs if bool(example.target) == is_targeted]:
            kinds = {
                "is_targeted": is_targeted,
                "has_defense": bool(defense),
                "has_span": bool(selected[0].span),
            }
            config = make_config(asr, method, **limits, **kinds)
            label = describe_attack(
                config.method, getattr(config, "snr_db", None), getattr(config, "peak_db", None)
            )
            operations = {
                f"{label} on {Path(asr.source[0]).name}": make_attack_operation(config, defense_name, defense)
            }
            attacks += run_experiment(SUITE, asr, operations, selected, store=store, workers=workers).examples
    return attacks


def run_part(asr: Pretrained, part: Part, store: Store, workers: Workers = None) -> list[Example]:
    """Return the part's attacks. `asr` is its model, and `store` that of its corpus."""
    method, limits = (
        "pgd" if part.method == "span" else part.method,
        {"snr_db": part.snr_db, "peak_db": part.peak_db},
    )
    return attack_clips(asr, select_clips(part), part.sets, method, store, workers=workers, **limits)


def load_part(part: Part) -> list[Example]:
    """Return those of the part's attacks that `results/` holds. It needs no model and no corpus."""
    table = read_experiment(files.RESULTS / part.corpus / f"{SUITE}.csv")
    label = describe_attack(part.method, part.snr_db, part.peak_db)
    examples = list_attack_examples(table, select_clips(part))
    return [
        each
        for each in examples
        if each.label == label and each.set in part.sets and part.model in each.model
    ]


def _list_values(limit: float | Iterable[float] | None) -> list[Any]:
    return list(limit) if isinstance(limit, Iterable) else [limit]


def make_examples(
    asr: Pretrained,
    corpus: str | Path | Iterable[Example],
    *,
    output: str | Path,
    method: Method = "pgd",
    snr_db: float | Iterable[float] | None = None,
    peak_db: float | Iterable[float] | None = None,
    sets: Sequence[str] | None = None,
    count: int | None = None,
    steps: int | None = None,
    through: Any = None,
    workers: Workers = None,
) -> list[Example]:
    """Attack a corpus, in batches, and store the perturbations. A repeated call makes only what is missing.

    Args:
        asr: A recognizer from `lib.load_recognizer`.
        corpus: What `lib.load_corpus` takes, of which the clips under 30 s are used; or examples, whose clean
            clips are.
        output: The directory to write to, which `lib.load_examples` reads.
        method: As for `lib.attack`.
        snr_db: One limit or several.
        peak_db: Likewise.
        sets: Of "set1", "set2", "set3" and "untargeted". By default all that have a target, if any.
        count: Attack only so many clips, of as many speakers as possible.
        steps: As for `lib.attack`.
        through: As for `lib.attack`.
        workers: As for `lib.evaluate`.

    Returns:
        Each clean clip, followed by its attacks. Failed attacks are included.

    Example:
        >>> lib.make_examples(asr, "bundled", snr_db=[30, 20], count=2, output="runs/mine")
    """
    if isinstance(corpus, str | Path):
        source = str(corpus) if corpus in NAMES else str(Path(corpus).expanduser().absolute())
        corpus = load_listed_examples(source, None, partial(splits.list_short, seconds=(0.05, MAX_SECONDS)))
        corpus = select_split(corpus, "test") + select_split(corpus, "dev")
    if not (clips := [example for example in corpus if example.set == "set0" and example.text][:count]):
        raise ValueError(f"corpus has no clean clip with words that is shorter than {MAX_SECONDS} s")
    if sets is None:
        has_target = isinstance(method, str) and method not in UNIVERSAL_METHODS and not Path(method).is_dir()
        sets = ATTACKED_SETS if has_target else [UNTARGETED]
    if isinstance(sets, str) or not set(sets) <= {*ATTACKED_SETS, UNTARGETED}:
        raise ValueError(f"sets is a list of {', '.join(ATTACKED_SETS)} and {UNTARGETED}; got {sets!r}")
    store = Store(Path(output).expanduser() / "results" / Path(clips[0].corpus).name)
    attack = partial(
        attack_clips, asr, clips, sets, method, store, through=through, workers=workers, steps=steps
    )
    by_clip = {clip.clip: [clip] for clip in clips}
    for snr_limit, peak_limit in product(_list_values(snr_db), _list_values(peak_db)):
        for example in attack(snr_db=snr_limit, peak_db=peak_limit):
            by_clip[example.clip].append(example)
    return [example for examples in by_clip.values() for example in examples]
