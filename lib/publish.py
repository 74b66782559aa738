"""Copy a finished reference run into the checkout: figures, notebook outputs, claims and measurements."""

from pathlib import Path

import nbformat

from lib import files, scoreboard
from lib.defenses import fitted
from lib.storage import read_metadata
from lib.tables import Table, read_journal, write_experiment

INDEX_OPENING = """# Figures

Every figure of the reference study. `make figures` draws them and writes this page.
"""


def _copy(source: Path, destination: Path) -> None:
    files.write_file(destination, source.read_bytes())


def publish_notebook(executed: Path) -> None:
    """Give the source notebook its run's outputs, less progress bars and all that names the machine."""
    ran = nbformat.read(executed, 4)
    cells = [cell for cell in ran.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    notebook = nbformat.read(path := files.NOTEBOOKS / executed.name, 4)
    if [cell.source for cell in cells] != [cell.source for cell in notebook.cells]:
        raise ValueError(f"{path.name} was edited while it ran; run it again to publish it")
    code = [pair for pair in zip(notebook.cells, cells, strict=True) if pair[0].cell_type == "code"]
    for count, (cell, run) in enumerate(code, 1):
        cell.execution_count, cell.outputs = count, []
        for output in run.outputs:
            if output.get("name") == "stderr" or any("widget" in kind for kind in output.get("data", ())):
                continue
            if "execution_count" in output:
                output.execution_count = count
            if "text" in output and cell.outputs and "text" in cell.outputs[-1]:
                cell.outputs[-1].text += output.text  # where a stream is cut depends on timing
            else:
                cell.outputs.append(output)
    files.write_file(path, nbformat.writes(notebook) + "\n")


def publish_figures(directory: Path) -> None:
    """Make a notebook's published figures exactly those that its run drew."""
    captions = files.read_json(directory / "captions.json")
    names = {
        "captions.json",
        *(path.name for path in directory.glob(scoreboard.CLAIMS)),
        *(entry[kind] for entry in captions.values() for kind in ("image", "table") if kind in entry),
    }
    for name in names:
        _copy(directory / name, files.FIGURES / directory.name / name)
    for path in (files.FIGURES / directory.name).iterdir():
        if path.name not in names:
            path.unlink()


def write_index() -> None:
    parts = [INDEX_OPENING]
    for listing in sorted(files.FIGURES.glob("*/captions.json")):
        notebook = listing.parent.name
        parts.append(f"## [{notebook}](../notebooks/{notebook}.ipynb)\n")
        for name, entry in files.read_json(listing).items():
            numbers = f" [Numbers]({notebook}/{entry['table']})." if "table" in entry else ""
            image = f"![{name}]({notebook}/{entry['image']})"
            parts.append(f"### {entry['title']}\n\n{image}\n\n{entry['caption']}{numbers}\n")
    files.write_file(files.FIGURES / "README.md", "\n".join(parts))


def list_fits(run_directory: Path) -> list[Path]:
    return [path for name in fitted.NAMES for path in run_directory.glob(f"results/*/{name}.json")]


def publish_measurements(run_directory: Path, measured_since: float) -> None:
    """Replace each reference experiment, except attacks, by the run's rows from `measured_since` on."""
    for journal in run_directory.glob("results/*/*.journal"):
        table, measured = read_journal(path := journal.with_suffix(".csv")), Table()
        for operation_id, description in table.operations.items():
            rows = [row for row in table.rows[operation_id].values() if row["time"] >= measured_since]
            if rows and description["kind"] != "attack":
                measured.add(description, rows)
        if measured.operations:
            write_experiment(files.RESULTS / path.parent.name / path.name, measured)


def publish(executed: Path, measured_since: float | None) -> None:
    """Publish one notebook's run and its fits, and with `measured_since` the rows measured from then on."""
    publish_notebook(executed)
    publish_figures(executed.parent / "figures" / executed.stem)
    write_index()
    scoreboard.update_readme()
    for path in list_fits(executed.parent):
        if read_metadata(path)["methods"] != fitted.load_fit(path.stem)["methods"]:
            _copy(path, fitted.DEFAULT_DIRECTORY / path.name)
    if measured_since is not None:
        publish_measurements(executed.parent, measured_since)
