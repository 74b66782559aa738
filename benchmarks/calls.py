"""Harper Valley's calls and AN4's utterances, from the user's copies, split by speaker."""

import json
import re

import numpy as np
import soundfile

from lib.files import get_data_directory
from lib.splits import select_development_speakers

ROLES = ("caller", "agent")
CALL_RATE = 8000


def read_call(root, name):
    """Return samples x 2, with the sides in the order of `ROLES`."""
    sides = [soundfile.read(root / "audio" / role / f"{name}.wav", dtype="int16")[0] for role in ROLES]
    return np.stack([np.pad(side, (0, max(map(len, sides)) - len(side))) for side in sides], axis=1)


def find_channel(samples, segments):
    """Return the channel that has the most of its energy in `segments`. Some calls' files are swapped."""
    is_inside = np.zeros(len(samples), bool)
    for segment in segments:
        start = segment["start_ms"] * CALL_RATE // 1000
        is_inside[start : start + segment["duration_ms"] * CALL_RATE // 1000] = True
    energy = np.square(samples, dtype=float)
    return int((energy[is_inside].sum(0) / energy.sum(0)).argmax())


def list_test_calls():
    """Yield each test caller's call: its name, its samples, and the segments of each channel to score.

    People took both roles, so the side of an agent who is a development speaker is not scored.
    """
    root = get_data_directory() / "harper_valley" / "data"
    metadata = {path.stem: json.loads(path.read_text()) for path in sorted(root.glob("metadata/*.json"))}
    development = select_development_speakers(str(each["caller"]["speaker_id"]) for each in metadata.values())
    for name, each in metadata.items():
        roles = [role for role in ROLES if str(each[role]["speaker_id"]) not in development]
        if "caller" in roles:
            samples, transcript = read_call(root, name), (root / "transcript" / f"{name}.json").read_text()
            sides = ([s for s in json.loads(transcript) if s["speaker_role"] == role] for role in roles)
            yield name, samples, [(find_channel(samples, segments), segments) for segments in sides]


def list_test_utterances():
    """Return the name, path and words of each AN4 utterance of a test speaker."""
    root, rows = get_data_directory() / "an4", []
    for listing in sorted(root.glob("etc/*.fileids")):
        lines = listing.with_suffix(".transcription").read_text().lower().splitlines()
        for name, line in zip(listing.read_text().split(), lines, strict=True):
            rows.append((name, root / "wav" / f"{name}.wav", re.sub(r"</?s>|\(.*\)", "", line).split()))
    development = select_development_speakers(path.parent.name for _, path, _ in rows)
    return [row for row in rows if row[1].parent.name not in development]
