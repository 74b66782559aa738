"""Read the results of format 1 as format 2 tables. The constants here are those of release 0.1.0."""

import ast
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from lib.seeds import hash_files
from lib.storage import has_valid_checksum, read_metadata, read_table
from lib.tables import Description, Row, Table

COUNT_COLUMNS = ("word_errors", "words", "char_errors", "chars")
PROBE_TOLERANCE = 0.1
TIMING_INPUT = {"clip": "synthetic-cori-1", "corpus": "bundled", "checksum": "e5885d70032b0bf8"}
CONSENSUS = {"view_count": 5, "max_original_nll": 20.0, "segment_samples": 192_000, "version": 1}
CARLINI_WAGNER = {
    **{"method": "carlini-wagner", "start_db": 28.0, "tighten_db": 1.0, "tighten_to_goal_db": 4.0},
    **{"ease_db": 0.05, "loudest_db": 0.0, "step_size": 0.3, "decay_steps": 70.0, "min_step_size": 0.08},
    **{"betas": [0.7, 0.9], "min_rms": 0.001, "version": 1},
}
GENETIC = {
    **{"method": "genetic", "population": 20, "elite": 2, "temperature": 0.01},
    **{"mutation_probability": 0.0005, "mutation": 4096, "version": 1},
}
ADAPTIVE = {
    **{"method": "adaptive", "start_db": 20.0, "tighten_db": 3.0, "frame_samples": 512, "step_size": 6.0},
    **{"warm_step_size": 4.0, "decay_steps": 50.0, "betas": [0.7, 0.95], "epsilon": 0.3},
    **{"averaging_fraction": 0.1, "check_interval": 10, "screening_trial_count": 2},
    **{"evaluation_trial_count": 5, "version": 1},
}
ATTACK_OUTPUTS = (
    *("clip", "set", "target", "success", "clean_checksum", "samples", "snr_db", "peak_db", "word_distance"),
    *("char_distance", "first_success", "steps", "win_rate"),
)


def _convert_parameters(text: str) -> list[list[Any]]:
    """Return the [name, value] pairs of a fingerprint's `parameters`, which was a `repr` or a digest."""
    if text.startswith("{'SAMPLE_RATE'"):
        return [list(pair) for pair in CONSENSUS.items()]
    if re.fullmatch(r"[0-9a-f]{32}", text):
        return [["router", text]]
    pairs = re.findall(r"(\w+)(?:=|': )(-?\d[\d.e+-]*|'[^']*')[,)}]", text)
    return [[name, ast.literal_eval(value)] for name, value in pairs]


def _convert_probe(fingerprint: dict[str, Any]) -> dict[str, Any]:
    exact = {name: fingerprint[name] for name in ("samples", "transcript") if name in fingerprint}
    values = {"values": fingerprint["projections"], "tolerance": PROBE_TOLERANCE}
    return {"model": fingerprint["scoring"], **exact, **values}


def _describe_condition(name: str, kind: str, fingerprint: dict[str, Any]) -> Description:
    config = {"name": name, "parameters": _convert_parameters(fingerprint["parameters"])}
    description = {
        "name": name,
        "kind": kind,
        "config": config,
        "model": fingerprint["recognizer"],
        "seed": 0,
    }
    return description | {"probe": _convert_probe(fingerprint)}


def _convert_row(old: dict[str, Any]) -> Row:
    row = {name: old[name] for name in ("clip", "speaker", "split", "set", "checksum")}
    if old["set"] in ("noisy", "reverberant"):
        row["corruption"] = old["set"]
    if old["set"] == "Common Voice":
        row["corpus"] = "common-voice"
    if not math.isnan(old["chars"]):  # it is NaN for a defense that only detects
        row |= {"transcript": old["transcript"]} | {name: int(old[name]) for name in COUNT_COLUMNS}
    return row if math.isnan(old.get("score", math.nan)) else row | {"score": old["score"]}


def _convert_transcripts(path: Path, metadata: dict[str, Any]) -> Iterator[tuple[Description, list[Row]]]:
    old = read_table(path.with_suffix(".csv"))
    for name, rows in old.groupby("condition", sort=False):
        kind, fingerprint = "defend" if "score" in old else "transcribe", metadata["conditions"][name]
        converted = [_convert_row(cast(Row, row)) for row in rows.to_dict("records")]
        yield _describe_condition(str(name), kind, fingerprint), converted


def _convert_costs(metadata: dict[str, Any]) -> Iterator[tuple[Description, list[Row]]]:
    for name, old in metadata["defenses"].items():
        row = TIMING_INPUT | {"real_time": old["real_time"], "cost": old["cost"]}
        yield _describe_condition(name, "time", old["fingerprint"]), [row]


def _convert_redactions(metadata: dict[str, Any]) -> Iterator[tuple[Description, list[Row]]]:
    fingerprint = metadata["fingerprint"]
    probe = {"values": fingerprint["probe"], "tolerance": fingerprint["tolerance"]}
    for key, old in metadata["clips"].items():
        clip, _, method = key.rpartition(": ")
        config = {"method": "generator" if "generator" in fingerprint else method, "version": 1}
        model = fingerprint.get("generator") or fingerprint["recognizer"]
        row = {"clip": clip, "checksum": old["clean_checksum"], "output_checksum": old["checksum"]}
        row |= {name: old[name] for name in ("samples", "spans", "snr_db")}
        yield (
            {"name": method, "kind": "redact", "config": config, "model": model, "seed": 0, "probe": probe},
            [row],
        )


def convert_table(path: Path, metadata: dict[str, Any]) -> Table:
    """Return the transcripts, timings or redactions that the format 1 `metadata` at `path` describes."""
    if "conditions" in metadata:
        batches = _convert_transcripts(path, metadata)
    elif "defenses" in metadata:
        batches = _convert_costs(metadata)
    else:
        batches = _convert_redactions(metadata) if "fingerprint" in metadata else iter(())
    table = Table()
    for description, rows in batches:
        table.add(description, rows)
    return table


def _describe_attack(old: dict[str, Any]) -> Description:
    description = {"kind": "attack", "model": old["recognizer"], "seed": 0, "libraries": old.get("libraries")}
    limits, settings = {"steps": old["step_budget"], "snr_db": old.get("goal_db")}, old.get("settings", {})
    if old.get("defense", "none") != "none":
        parameters = _convert_parameters(old["fingerprint"]["parameters"])
        defense = {"name": old["defense"], "parameters": parameters, "threshold": old["threshold"]}
        config, probe = ADAPTIVE | limits | {"defense": defense}, _convert_probe(old["fingerprint"])
        return description | {
            "name": f"{old['defense']} at {old['goal_db']} dB",
            "config": config,
            "probe": probe,
        }
    if "mutation" in settings:
        config = GENETIC | settings | {"steps": old["step_budget"]}
        return description | {"name": old["set"], "config": config}
    config = {name: settings.get(name, value) for name, value in CARLINI_WAGNER.items()} | limits
    name = f"none at {old['goal_db']} dB" if "goal_db" in old else "carlini-wagner"
    return description | {"name": name, "config": config, "gradient_dtype": old.get("gradient_dtype")}


def convert_attacks(directory: Path) -> Table:
    """Return the undamaged format 1 attacks below `directory`. Their perturbations stay where they are."""
    table = Table()
    for path in sorted(directory.glob("**/attacks/*.json")):
        if has_valid_checksum(path) and "step_budget" in (old := read_metadata(path)):
            perturbation = path.absolute().with_suffix(".flac")
            row = {name: old[name] for name in ATTACK_OUTPUTS if name in old}
            row |= {
                "checksum": old.get("start_checksum") or old["clean_checksum"],
                "output_checksum": old["checksum"],
            }
            row |= {"path": str(perturbation), "file_checksum": hash_files(perturbation)}
            table.add(_describe_attack(old), [row])
    return table
