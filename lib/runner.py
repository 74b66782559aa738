"""Run the numbered notebooks in order through papermill."""

import ast
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
import papermill
import yaml
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from traitlets.config import Config

from lib import files
from lib.seeds import hash_package_source

RECOMPUTE_FILE = ".recompute.json"


class NotebookFailed(Exception):
    """A cell raised an error, or the kernel died."""


class _OwnKernel(AsyncKernelManager):
    """Starts this Python, whichever one the user's `python3` kernel is."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def load_profile(name: str) -> dict[str, Any]:
    profiles = {path.stem: path for path in sorted(files.PROFILES.glob("*.yml"))}
    if name not in profiles:
        raise ValueError(f"unknown profile {name!r}; the profiles are {', '.join(profiles)}")
    return yaml.safe_load(profiles[name].read_text(encoding="utf-8"))


def find_notebooks(names: Sequence[str] = ()) -> list[Path]:
    """Notebooks by number, name or file name, in their own order; all of them by default."""
    notebooks = sorted(files.NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))
    chosen = set()
    for name in names:
        stem = Path(name).name.removesuffix(".ipynb")
        found = {
            path for path in notebooks if stem in (path.stem, path.stem[3:]) or stem.zfill(2) == path.stem[:2]
        }
        if not found:
            raise ValueError(
                f"unknown notebook {name!r}; the notebooks are {', '.join(p.stem for p in notebooks)}"
            )
        chosen |= found
    return sorted(chosen) or notebooks


def _escape_braces(path: Path) -> str:
    """papermill treats a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


def _parse_value(text: str, default: Any) -> Any:
    """Return `text` as a value like `default`. In a list of text, 0042 and No stay as typed."""
    if isinstance(default, str | float):
        return type(default)(text)
    if isinstance(default, list) and all(isinstance(item, str) for item in default):
        items = yaml.load(text, yaml.BaseLoader)
        return items if all(isinstance(item, str) for item in items or ()) else None
    return yaml.safe_load(text)


def get_declared_parameters(notebook: Path) -> dict[str, Any]:
    """The names and defaults in a notebook's `parameters` cell."""
    declared = papermill.inspect_notebook(_escape_braces(notebook))
    return {name: ast.literal_eval(parameter["default"]) for name, parameter in declared.items()}


def parse_overrides(pairs: Sequence[Sequence[str]], notebooks: Sequence[Path]) -> dict[str, Any]:
    """`-p NAME VALUE` pairs, each value read as the type of its parameter's default."""
    defaults = {name: value for path in notebooks for name, value in get_declared_parameters(path).items()}
    overrides = {}
    for name, text in pairs:
        if name not in defaults:
            raise ValueError(f"unknown parameter {name!r}; the parameters are {', '.join(defaults)}")
        kind = type(defaults[name])
        try:
            value = _parse_value(text, defaults[name])
        except (ValueError, yaml.YAMLError):
            value = None
        if name == "workers" and "://" in text:
            value = text
        elif type(value) is not kind:
            raise ValueError(f"{name} takes a value like {defaults[name]!r}, not {text!r}")
        overrides[name] = value
    return overrides


def get_recompute_start(directory: Path) -> float:
    """Return the start of an unfinished `--recompute` of the same code in `directory`, or else start one."""
    path, source = directory / RECOMPUTE_FILE, hash_package_source()
    if path.is_file() and (unfinished := files.read_json(path))["source"] == source:
        return unfinished["start"]
    files.write_json(path, {"source": source, "start": (start := time.time())})
    return start


def _describe_failure(executed: Path, error: Exception) -> str:
    """Which cell failed and why, counting every cell of the source notebook from 1."""
    added = {"injected-parameters", "papermill-error-cell-tag"}
    cells = [c for c in nbformat.read(executed, 4).cells if added.isdisjoint(c.metadata.get("tags", []))]
    started = [
        index for index, cell in enumerate(cells) if cell.metadata.get("papermill", {}).get("start_time")
    ]
    index = max(started, default=0)
    reason = f"{getattr(error, 'ename', type(error).__name__)}: {getattr(error, 'evalue', error)}"
    where = f"{executed.name} failed in cell {index + 1}"
    return f"{where}:\n\n{cells[index].source}\n\n{reason}\nThe traceback is in {executed}"


def run_notebook(notebook: Path, parameters: dict[str, Any]) -> Path:
    """Execute a notebook with those of `parameters` that it declares; return the executed copy."""
    directory = files.get_run_directory(parameters["output"])
    executed = directory / notebook.name
    if executed.resolve() == notebook.resolve():
        raise ValueError(f"the output directory {directory} holds the notebooks themselves; choose another")
    directory.mkdir(parents=True, exist_ok=True)
    declared = get_declared_parameters(notebook)
    given = {name: value for name, value in parameters.items() if name in declared} | {
        "output": str(directory)
    }
    try:
        with tempfile.TemporaryDirectory() as sockets:  # the kernel needs no network port
            papermill.execute_notebook(
                _escape_braces(notebook),
                _escape_braces(executed),
                given,
                progress_bar={"desc": notebook.stem},
                stdout_file=sys.stdout,
                stderr_file=sys.stderr,
                kernel_name="python3",
                kernel_manager_class=_OwnKernel,
                config=Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"}),
            )
    except (papermill.PapermillExecutionError, RuntimeError) as error:
        raise NotebookFailed(_describe_failure(executed, error)) from error
    return executed
