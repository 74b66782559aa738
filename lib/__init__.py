"""Adversarial audio against speech recognition. Audio is mono float32 at 16 kHz."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lib import defenses as defenses
    from lib import targets as targets
    from lib import transforms as transforms
    from lib.attacks.api import attack as attack
    from lib.attacks.genetic import genetic_attack as genetic_attack
    from lib.audio import load_audio as load_audio
    from lib.audio import save_audio as save_audio
    from lib.corpora import load_corpus as load_corpus
    from lib.defenses.defense import Defense as Defense
    from lib.defenses.detection import detect as detect
    from lib.defenses.recovery import recover as recover
    from lib.evaluation import evaluate as evaluate
    from lib.example_search import load_examples as load_examples
    from lib.fitting import fit_detector as fit_detector
    from lib.fitting import fit_inor as fit_inor
    from lib.privacy.redaction import redact as redact
    from lib.privacy.redaction import redact_file as redact_file
    from lib.recognizers import load_recognizer as load_recognizer
    from lib.suite import make_examples as make_examples
    from lib.text import normalize as normalize
    from lib.training.universal import train_universal_perturbation as train_universal_perturbation

# Imported on first use, so that the command starts without loading PyTorch.
_MODULES = {
    "Defense": "defenses.defense",
    "attack": "attacks.api",
    "detect": "defenses.detection",
    "evaluate": "evaluation",
    "fit_detector": "fitting",
    "fit_inor": "fitting",
    "genetic_attack": "attacks.genetic",
    "load_audio": "audio",
    "load_corpus": "corpora",
    "load_examples": "example_search",
    "load_recognizer": "recognizers",
    "make_examples": "suite",
    "normalize": "text",
    "recover": "defenses.recovery",
    "redact": "privacy.redaction",
    "redact_file": "privacy.redaction",
    "save_audio": "audio",
    "train_universal_perturbation": "training.universal",
}
__all__ = list(_MODULES)


def _import_submodule(package: str, name: str) -> ModuleType:
    """Import `package.name` on attribute access, so that `import lib` alone reaches every documented name."""
    if not name.isidentifier() or find_spec(f"{package}.{name}") is None:
        public_names = f"; its public names are {', '.join(__all__)}" if package == __name__ else ""
        raise AttributeError(f"{package} has no {name!r}{public_names}")
    return import_module(f"{package}.{name}")


class _LazyName:
    """A descriptor, since IPython's completer reads every other attribute of a module to show its type."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, package: ModuleType | None, _type: type) -> Any:
        if self.name in _MODULES:
            return getattr(import_module(f"lib.{_MODULES[self.name]}"), self.name)
        return _import_submodule(__name__, self.name)


def __dir__() -> list[str]:
    return [*__all__, "defenses", "targets", "transforms"]


if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = partial(_import_submodule, __name__)
sys.modules[__name__].__class__ = type(
    "Package", (ModuleType,), {name: _LazyName(name) for name in __dir__()}
)
