"""The attack experiments that several notebooks and commands share: a corpus's sets, and the SNR sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from lib.attacks.adaptive import AdaptiveConfig
from lib.attacks.carlini_wagner import CarliniWagnerConfig
from lib.attacks.genetic import GeneticConfig
from lib.defenses.defense import Defense
from lib.examples import Example, load_attack_candidates, select_split
from lib.experiment import run_experiment
from lib.operations import make_attack_operation
from lib.parallel import Workers
from lib.probes import probe_defense
from lib.recognizers import Pretrained
from lib.store import Store
from lib.suite import assign_targets
from lib.targets import ATTACKED_SETS

MUTATIONS = {"ga256": 256, "ga4096": 4096}  # the genetic attack's sets, and their mutation sizes
CORPUS_SETS = {"common-voice": ("set3",)} | dict.fromkeys(
    ("speech-commands", "bundled-commands"), tuple(MUTATIONS)
)
UNDEFENDED = "none"
INITIAL_SNR_DB = 20
NO_LIMIT_DB = -40  # a perturbation this loud is clipped, so the bound no longer acts


def select_clips(corpus: str, counts: Mapping[str, int] | None) -> list[Example]:
    """Return the first `counts[split]` clips to attack of each split, or with None all."""
    candidates, selected = load_attack_candidates(corpus), []
    for split, count in (counts or {}).items():
        if not 0 <= count <= len(available := select_split(candidates, split)):
            raise ValueError(
                f"asked for {count} {split} clips, and the corpus has {len(available)} that suit"
            )
        selected += available[:count]
    return candidates if counts is None else selected


def attack_corpus(
    asr: Pretrained,
    corpus: str,
    counts: Mapping[str, int] | None,
    steps: int,
    store: Store,
    workers: Workers = None,
) -> list[Example]:
    """Return the clips of `select_clips`, each followed by its attack in each of the corpus's sets.

    Sets 1 to 3 are minimum-distortion attacks of `steps` steps. Commands get the genetic attack instead.
    """
    clips, sets = select_clips(corpus, counts), CORPUS_SETS.get(corpus, ATTACKED_SETS)
    run = partial(run_experiment, "attacks", asr, store=store, workers=workers)
    if sets == tuple(MUTATIONS):
        attacks = []
        for name, mutation in MUTATIONS.items():
            operation = make_attack_operation(GeneticConfig(steps=steps, mutation=mutation))
            inputs = [replace(clip, set=name, target=clip.details["target"]) for clip in clips]
            attacks += run({name: operation}, inputs).examples
    else:
        attacks = run(
            {"carlini-wagner": make_attack_operation(CarliniWagnerConfig(steps=steps))},
            assign_targets(clips, sets),
        ).examples
    by_key = {(attack.clip, attack.set): attack for attack in attacks}
    return [example for clip in clips for example in (clip, *(by_key[clip.clip, name] for name in sets))]


def select_shortest(examples: Sequence[Example], count: int) -> list[Example]:
    """Return an attack on each of the `count` shortest test utterances, taking the sets in turn."""
    attacks = {(each.clip, each.set): each for each in select_split(examples, "test") if each.attack}
    clips = sorted({(each.details["samples"], each.clip) for each in attacks.values()})[:count]
    return [attacks[clip, ATTACKED_SETS[index % len(ATTACKED_SETS)]] for index, (_, clip) in enumerate(clips)]


@dataclass(frozen=True)
class SnrSweepConfig:
    steps: int  # at `INITIAL_SNR_DB`, and with no limit
    further_steps: int  # at each other level, from the example of the level before
    higher_snrs_db: Sequence[int]  # tried after a success, until one fails
    lower_snrs_db: Sequence[int]  # tried after a failure, until one succeeds


def run_snr_sweep(
    asr: Pretrained,
    targets: Sequence[Example],
    defenses: Mapping[str, Defense],
    config: SnrSweepConfig,
    store: Store,
    workers: Workers = None,
) -> list[Example]:
    """Attack the clean clip of each of `targets` with no defense, and through each defense at several SNRs.

    Returns the examples by target, then by defense, then in the order in which they were made.
    """

    def attack(name: str, snr_db: int, inputs: Sequence[Example]) -> list[Example]:
        steps = config.steps if snr_db in (INITIAL_SNR_DB, NO_LIMIT_DB) else config.further_steps
        if name == UNDEFENDED:
            operation = make_attack_operation(CarliniWagnerConfig(steps=steps, snr_db=snr_db))
        else:
            operation = make_attack_operation(
                AdaptiveConfig(steps=steps, snr_db=snr_db), name, defenses[name]
            )
            operation = replace(
                operation, probe=probes.setdefault(name, cache(partial(probe_defense, defenses[name])))
            )
        operations = {f"{name} at {snr_db} dB": operation}
        return run_experiment(
            "adaptive-attacks", asr, operations, inputs, store=store, workers=workers
        ).examples

    probes: dict[str, Any] = {}
    clean = [replace(each, checksum=each.clean_checksum, path=None) for each in targets]
    examples = attack(UNDEFENDED, INITIAL_SNR_DB, clean)
    for name in defenses:
        examples += (initial := attack(name, INITIAL_SNR_DB, clean))
        for outcome, levels in ((True, config.higher_snrs_db), (False, (*config.lower_snrs_db, NO_LIMIT_DB))):
            latest = initial
            for snr_db in levels:
                if pending := [example for example in latest if example.success == outcome]:
                    examples += (latest := attack(name, snr_db, pending))
    order = {(each.clip, each.set): index for index, each in enumerate(targets)}
    return sorted(examples, key=lambda example: order[example.clip, example.set])
