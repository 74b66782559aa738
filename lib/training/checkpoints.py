"""The state of a training run, kept in the cache so that a killed run resumes."""

import io
from collections.abc import Sequence
from typing import Any

import torch

from lib.cache import read_entry, write_entry


class Checkpoint:
    """Restores `parts`, each of which has a state dict, and the `curve` that was saved with them."""

    def __init__(self, name: str, parts: Sequence[Any]) -> None:
        self.name, self.parts = name, parts
        self.curve: list[dict[str, Any]] = []
        if contents := read_entry(name):
            states, self.curve = torch.load(io.BytesIO(contents), "cpu", weights_only=True)
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)

    def save(self, point: dict[str, Any]) -> None:
        self.curve.append(point)
        torch.save(([part.state_dict() for part in self.parts], self.curve), file := io.BytesIO())
        write_entry(self.name, file.getvalue())
