"""INOR (Guo et al., 4.3): transcribe through three filters, classify the set, and give its transcript."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.svm import SVC

from lib.defenses.defense import Defense, DefenseOutput
from lib.defenses.views import transcribe_transformed
from lib.metrics import compute_edit_distance
from lib.recognizers import Recognizer
from lib.recognizers.base import check_identity
from lib.seeds import compute_digest
from lib.text import normalize
from lib.transforms import Transform, identity

PUBLISHED = ("q=2 then k=3", "n=2 db6 then q=4", "n=5 db2")  # section 5.2's filters for set1, set2 and set3
SVM_GRID = {"C": [1, 10, 100], "gamma": [1, 10, 100]}


def compute_features(transcripts: Sequence[str]) -> list[float]:
    """The CER of each filter's transcript against the first, which is the unfiltered one."""
    length = max(len(normalize(transcripts[0])), 1)
    return [compute_edit_distance(transcripts[0], text) / length for text in transcripts[1:]]


@dataclass(frozen=True)
class Router:
    """An SVM from features to a set's number. It is stored as its training points, and refitted on use."""

    points: list[list[float]] = field(repr=False)
    sets: list[int] = field(repr=False)
    svm: dict[str, Any]

    @cached_property
    def _model(self) -> SVC:
        return SVC(**self.svm).fit(self.points, self.sets)

    def route(self, transcripts: Sequence[Sequence[str]]) -> np.ndarray:
        """For each clip's four transcripts, the index of the one to give."""
        return self._model.predict([compute_features(four) for four in transcripts])


def fit_router(transcripts: Sequence[Sequence[str]], sets: Sequence[int], speakers: Sequence[str]) -> Router:
    """An RBF SVM, whose C and gamma are those that best classify each speaker from the others."""
    points, svm = [compute_features(four) for four in transcripts], {"C": 10, "gamma": 10}
    if len(set(speakers)) > 1:
        search = GridSearchCV(SVC(), SVM_GRID, cv=LeaveOneGroupOut(), refit=False, error_score="raise")
        svm = search.fit(points, sets, groups=speakers).best_params_
    return Router(points, list(sets), svm)


@dataclass(frozen=True)
class Inor:
    """A recoverer: `(asr, audio) -> text`."""

    filters: tuple[Transform, ...] = field(repr=False)  # for set1, set2 and set3
    router: Router
    fitted_to: object

    def listen(
        self, asr: Recognizer, audio: ArrayLike, rng: np.random.Generator | None = None
    ) -> DefenseOutput:
        """The score is the number of the set that was guessed, so that 0 stands for clean speech."""
        check_identity(self.fitted_to, asr, "lib.fit_inor")
        transcripts = transcribe_transformed(asr, audio, self.filters, rng)
        guess = int(self.router.route([transcripts])[0])
        return DefenseOutput(transcripts[guess], guess)

    def __call__(self, asr: Recognizer, audio: ArrayLike, rng: np.random.Generator | None = None) -> str:
        return self.listen(asr, audio, rng).transcript or ""

    @property
    def defense(self) -> Defense:
        """The plain path counts twice: it must give the target exactly, and the others only nearly."""
        return Defense(
            self.listen,
            (identity, identity, *self.filters),
            0,
            (("router", compute_digest(asdict(self.router))),),
        )
