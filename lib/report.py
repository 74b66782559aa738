"""One run of a notebook: its store of experiments, its fits, and its figures and claims."""

import io
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import PIL.Image
from IPython.display import Image, display
from matplotlib.figure import Figure

from lib import files, scoreboard
from lib.attack_sets import attack_corpus
from lib.corpora import SYNTHETIC
from lib.defenses.fitted import FitSource
from lib.examples import Example, get_results_directory
from lib.experiment import Operation, Results, run_experiment
from lib.operations import make_transcribe_operations
from lib.parallel import Workers
from lib.recognizers import Pretrained
from lib.statistics import Estimate
from lib.storage import write_metadata, write_table
from lib.store import Store
from lib.transforms import Transform

DPI = 110
CAPTION_CHARACTERS = 17  # an inch
CORPUS_NAMES = {
    "test-clean": "LibriSpeech test-clean",
    "common-voice": "Common Voice",
    "common-voice-en": "Common Voice",
    "speech-commands": "Speech Commands",
}


def _parse_recompute(value: object) -> float | None:
    """Return the time from which measured rows count. `misheard run` passes its start, and papermill text."""
    if isinstance(value, float):
        return value
    if str(value).lower() not in ("true", "false"):
        raise ValueError(f"recompute is true or false, not {value!r}")
    return time.time() if str(value).lower() == "true" else None


def get_model_name(asr: Pretrained) -> str:
    return "spotter" if asr.identity.startswith("spotter@") else Path(asr.source[0]).name


def get_corpus_name(corpus: str) -> str:
    return "synthetic speech" if corpus in SYNTHETIC else CORPUS_NAMES.get(corpus, Path(corpus).name)


def judge_claim(*signs: bool) -> str:
    """A claim's verdict from the tests of its parts."""
    return "holds" if all(signs) else "holds in part" if any(signs) else "does not hold"


def judge_estimate(estimate: Estimate, minimum: float) -> str:
    """Return the verdict on a claim that a value is at least `minimum`, from its whole interval."""
    return (
        "holds" if estimate.low >= minimum else "does not hold" if estimate.high < minimum else "inconclusive"
    )


class Run:
    """One execution of a notebook. It writes only below `directory`."""

    def __init__(
        self, notebook: str, output: str, corpus: str, recompute: object = False, workers: Workers = None
    ) -> None:
        self.corpus, self.workers = corpus, workers or None  # a notebook's 0 is a process a core
        self.directory = files.resolve_run_directory(output, corpus)
        self.figures, self.corpus_name = self.directory / "figures" / notebook, get_corpus_name(corpus)
        self.recompute_since = _parse_recompute(recompute)
        self.captions: dict[str, dict[str, str]] = {}
        self._stores: dict[str, Store] = {}
        self._transcripts: dict[str, list[pd.DataFrame]] = {}
        self._write_captions()

    def get_store(self, corpus: str | None = None) -> Store:
        if (corpus := corpus or self.corpus) not in self._stores:
            directory, reference = (
                self.directory / "results" / Path(corpus).name,
                get_results_directory(corpus),
            )
            self._stores[corpus] = Store(directory, reference, self.recompute_since, self.directory)
        return self._stores[corpus]

    def measure(
        self,
        name: str,
        model: Any,
        operations: Mapping[str, Operation],
        examples: Iterable[Example],
        corpus: str | None = None,
    ) -> Results:
        """Return `run_experiment` with this run's workers, and its store for `corpus`."""
        return run_experiment(
            name, model, operations, examples, store=self.get_store(corpus), workers=self.workers
        )

    def transcribe(
        self,
        name: str,
        asr: Pretrained,
        conditions: Iterable[str] | Mapping[str, Transform],
        examples: Iterable[Example],
        corpus: str | None = None,
    ) -> pd.DataFrame:
        """Return a row for each condition, which is a transform or its name, and each example."""
        rows = self.measure(name, asr, make_transcribe_operations(conditions), examples, corpus).table
        self._transcripts.setdefault(name, []).append(rows)
        return rows

    def get_transcripts(self, name: str) -> pd.DataFrame:
        """Return every row that `transcribe` has given for an experiment, once."""
        rows = pd.concat(part for part in self._transcripts[name] if len(part))
        return rows.drop_duplicates(["condition", "clip", "set"], ignore_index=True)

    def attack_corpus(
        self, asr: Pretrained, dev_clips: int, test_clips: int, steps: int, corpus: str | None = None
    ) -> list[Example]:
        """Return a corpus's clips in each of its sets, making the attacks that are not stored."""
        counts = {"dev": dev_clips, "test": test_clips}
        return attack_corpus(asr, corpus or self.corpus, counts, steps, self.get_store(corpus), self.workers)

    def print_counts(self) -> None:
        """Print how many rows of each experiment were loaded, and how many measured."""
        for corpus, store in self._stores.items():
            print(textwrap.indent(store.describe_counts(), f"{Path(corpus).name}/"))

    def describe_source(self, asr: Pretrained, rows: pd.DataFrame) -> str:
        """Return the model, corpus and size behind rows of one split, as a caption gives them."""
        clips, speakers = rows[["clip", "speaker"]].nunique()
        split = {"dev": "development", "test": "test"}[rows["split"].iloc[0]]
        return f"{get_model_name(asr)}, {self.corpus_name}, {clips} utterances of {speakers} {split} speakers"

    def get_fit_source(self, asr: Pretrained) -> FitSource:
        return FitSource(self.get_store().directory, asr.identity)

    def save_fit(self, name: str, asr: Pretrained, methods: dict[str, Any]) -> None:
        """Store what was fitted, for this run's later notebooks. Publishing makes it the bundled fit."""
        write_metadata(
            self.get_store().directory / f"{name}.json", {"recognizer": asr.identity, "methods": methods}
        )

    def save_claims(self, source: str, *claims: tuple[str, str, str, str], bar: str = "The paper") -> str:
        """Store rows of (the claim, its `bar`, our figure, the verdict), and return them as a table."""
        files.write_json(self.figures / scoreboard.CLAIMS, {"source": source, "bar": bar, "claims": claims})
        return scoreboard.format_claims(
            bar, [list(map(scoreboard.escape_markdown, claim)) for claim in claims]
        )

    def save_figure(
        self, figure: Figure, name: str, title: str, caption: str, table: pd.DataFrame | None = None
    ) -> None:
        """Title, caption, store and show a figure; `table` holds its numbers, and is stored as CSV."""
        if self.corpus in SYNTHETIC:
            title = f"SMOKE TEST, not a finding. {title}"
        width = figure.get_figwidth() * CAPTION_CHARACTERS
        figure.suptitle(textwrap.fill(title, int(width * 0.52)), fontweight="bold", parse_math=False)
        figure.supxlabel(textwrap.fill(caption, int(width)), x=0.01, ha="left", fontsize=8, parse_math=False)
        path = self.figures / f"{name}.png"
        figure.savefig(png := io.BytesIO(), format="png", dpi=DPI, metadata={"Software": None})
        files.write_file(path, png.getvalue())
        self.captions[name] = {"title": title, "caption": caption, "image": path.name}
        if table is not None:
            write_table(path.with_suffix(".csv"), table)
            self.captions[name]["table"] = f"{name}.csv"
        self._write_captions()
        with PIL.Image.open(png) as image, io.BytesIO() as small:  # 256 colours keep the notebook light
            image.convert("RGB").quantize(method=PIL.Image.Quantize.MAXCOVERAGE).save(small, "png")
            display(Image(small.getvalue(), alt=title))

    def _write_captions(self) -> None:
        files.write_json(self.figures / "captions.json", self.captions)
