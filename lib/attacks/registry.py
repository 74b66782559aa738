"""The table of attacks: from a method's name and limits to a config, and from a config to results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lib.attacks.adaptive import AdaptiveAttack, AdaptiveConfig
from lib.attacks.carlini_wagner import CarliniWagnerAttack, CarliniWagnerConfig
from lib.attacks.clip_attack import ClipAttack, Request
from lib.attacks.genetic import GeneticConfig, run_genetic
from lib.attacks.imperceptible import ImperceptibleAttack, ImperceptibleConfig
from lib.attacks.loop import run_attacks
from lib.attacks.over_the_air import OverTheAirAttack, OverTheAirConfig
from lib.attacks.pgd import PgdAttack, PgdConfig
from lib.attacks.result import AttackResult
from lib.attacks.span import SpanAttack, SpanConfig
from lib.attacks.universal import (
    METADATA_FILE,
    UniversalPerturbation,
    load_bundled_perturbation,
    load_perturbation,
)

type Method = str | Path | UniversalPerturbation
type AttackConfig = (
    CarliniWagnerConfig
    | AdaptiveConfig
    | PgdConfig
    | ImperceptibleConfig
    | GeneticConfig
    | UniversalPerturbation
)

DEFAULT_METHOD = "carlini-wagner"
UNIVERSAL_METHODS = ("universal", "muting")
METHODS = (DEFAULT_METHOD, "pgd", "imperceptible", "over-the-air", *UNIVERSAL_METHODS)
ATTACKS: dict[type, Callable[[Request, Any], ClipAttack]] = {
    CarliniWagnerConfig: CarliniWagnerAttack,
    AdaptiveConfig: AdaptiveAttack,
    PgdConfig: PgdAttack,
    ImperceptibleConfig: ImperceptibleAttack,
    OverTheAirConfig: OverTheAirAttack,
    SpanConfig: SpanAttack,
}
STEPS_WITH_LIMIT = 1000  # the budget of an attack that stops at its first success
STEPS_THROUGH_DEFENSE = 600
FIRST_SUCCESS = PgdConfig(steps=STEPS_WITH_LIMIT, stops_at_success=True, method=DEFAULT_METHOD)
MAX_DIRECT_SNR_DB = 32  # a higher SNR is reached sooner by tightening the bound
UNTARGETED_PGD = PgdConfig(steps=30)


def _resolve_perturbation(asr: Any, method: Method) -> UniversalPerturbation | None:
    if isinstance(method, UniversalPerturbation):
        return method
    if method in METHODS:
        return load_bundled_perturbation(str(method), asr.identity) if method in UNIVERSAL_METHODS else None
    if not (Path(method).expanduser() / METADATA_FILE).is_file():
        raise ValueError(
            f"unknown method {str(method)!r}: give {', '.join(METHODS)} or a perturbation's directory"
        )
    return load_perturbation(method)


def _select_defaults(
    method: Method,
    snr_db: float | None,
    peak_db: float | None,
    is_targeted: bool,
    has_defense: bool,
    has_span: bool,
) -> Any:
    has_limit = snr_db is not None or peak_db is not None
    if method == "imperceptible" and not is_targeted:
        raise ValueError("the imperceptible attack needs a target")
    if has_span and (method not in (DEFAULT_METHOD, "pgd") or not is_targeted):
        raise ValueError(f'span= needs a target, and the method "{DEFAULT_METHOD}" or "pgd"')
    if not has_limit and (method == "pgd" or has_span or (method == DEFAULT_METHOD and not is_targeted)):
        raise ValueError("this attack works at a fixed distortion: give snr_db or peak_db")
    if has_span:
        return SpanConfig(steps=PgdConfig.steps, stops_at_success=False) if method == "pgd" else SpanConfig()
    if method == "imperceptible":
        return ImperceptibleConfig()
    if method == "over-the-air":
        return OverTheAirConfig(snr_db=None) if has_limit else OverTheAirConfig()
    config = PgdConfig() if is_targeted else UNTARGETED_PGD
    if method == "pgd" or not is_targeted:
        return replace(config, steps=STEPS_THROUGH_DEFENSE) if has_defense else config
    if peak_db is not None:
        return replace(config, steps=STEPS_WITH_LIMIT, stops_at_success=True, method=DEFAULT_METHOD)
    if snr_db is not None and snr_db <= MAX_DIRECT_SNR_DB and not has_defense:
        return FIRST_SUCCESS
    config_type = AdaptiveConfig if has_defense else CarliniWagnerConfig
    return config_type(steps=STEPS_WITH_LIMIT) if has_limit else config_type()


def make_config(
    asr: Any,
    method: Method = DEFAULT_METHOD,
    *,
    snr_db: float | None = None,
    peak_db: float | None = None,
    steps: int | None = None,
    is_targeted: bool = True,
    has_defense: bool = False,
    has_span: bool = False,
) -> AttackConfig:
    """Return the config for a request of `lib.attack`. Raises ValueError if the method cannot meet it."""
    if not hasattr(asr, "compute_attack_losses"):
        raise TypeError("the attack needs gradients: pass a recognizer from lib.load_recognizer")
    if (steps or 0) < 0 or not all(math.isfinite(limit or 0) for limit in (snr_db, peak_db)):
        raise ValueError(
            f"steps cannot be negative, and the limits must be finite; got {steps=}, {snr_db=} and {peak_db=}"
        )
    config: Any = _resolve_perturbation(asr, method)
    if config and (is_targeted or has_span):
        raise ValueError(f"a {config.method} perturbation takes no target and no span")
    config = config or _select_defaults(method, snr_db, peak_db, is_targeted, has_defense, has_span)
    given = {"snr_db": snr_db, "peak_db": peak_db, "steps": steps}
    given = {name: value for name, value in given.items() if value is not None}
    if unused := [name for name in given if not hasattr(config, name) or config.method == "muting"]:
        raise ValueError(f"{unused[0]} does not apply to the method {config.method!r}")
    return replace(config, **given)


def describe_config(config: AttackConfig) -> dict[str, Any]:
    return config.get_key() if isinstance(config, UniversalPerturbation) else asdict(config)


def run_requests(config: AttackConfig, requests: Sequence[Request]) -> list[AttackResult]:
    """Attack the requests, which share a model, as one batch."""
    if isinstance(config, UniversalPerturbation):
        return list(map(config.attack, requests))
    asr: Any = requests[0].asr
    if isinstance(config, GeneticConfig):
        return [run_genetic(asr, each.clean, each.goal.text, config, each.seed) for each in requests]
    run_attacks(asr, attacks := [ATTACKS[type(config)](request, config) for request in requests])
    return [attack.get_result() for attack in attacks]
