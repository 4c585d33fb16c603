"""What an interrupted run leaves beside its output, so that the same call can carry on."""

import hashlib
import json
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.data.arrays import open_npz
from edgeopt.errors import EdgeoptError
from edgeopt.files import atomic
from edgeopt.training.recipe import Recipe
from edgeopt.training.result import Epoch
from edgeopt.training.task import Task

VERSION = 1
_WORK_PER_SAVE = 5  # so that saving takes at most a sixth of a run


class State(NamedTuple):
    variables: list[np.ndarray]
    best_weights: list[np.ndarray]
    history: list[Epoch]
    shuffler: dict[str, Any]
    untrained_loss: float


def resume_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.resume")


class Checkpoint:
    """Every scratch file of a run is in one folder, which the next success removes."""

    def __init__(self, output: Path, recipe: Recipe, task: Task) -> None:
        self.folder = resume_folder(output)
        self.resumed_after = 0
        self.notes: list[str] = []
        self._path = self.folder / "state.npz"
        self._fingerprint = fingerprint(recipe, task)
        self._next_save = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, state: State) -> None:
        start = time.monotonic()
        counts = len(state.variables), len(state.best_weights)
        facts = json.dumps([self._fingerprint, counts, *state[2:]])
        with atomic(self._path) as draft:
            np.savez(draft, *state.variables, *state.best_weights, facts=facts)
        self._next_save = start + (1 + _WORK_PER_SAVE) * (time.monotonic() - start)

    def load(self) -> State | None:
        if not self._path.exists():
            return None
        try:
            with open_npz(self._path) as stored:
                fingerprint, counts, history, shuffler, untrained = json.loads(str(stored["facts"]))
                if fingerprint != self._fingerprint:
                    self.notes.append(
                        "Started afresh: the interrupted run had other data or settings."
                    )
                    return None
                arrays = [stored[f"arr_{index}"] for index in range(sum(counts))]
                epochs = [Epoch(*each) for each in history]
        except EdgeoptError, KeyError:  # the zip's checksums vouch for what is in it
            self.notes.append("Started afresh: the interrupted run's checkpoint is damaged.")
            return None
        self.resumed_after = len(history)
        self.notes.append(f"Resumed an interrupted run after epoch {len(history)}.")
        return State(arrays[: counts[0]], arrays[counts[0] :], epochs, shuffler, untrained)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def fingerprint(recipe: Recipe, task: Task) -> str:
    settings = recipe.settings() | {"lr": recipe.learning_rate}
    facts = [VERSION, version("edgeopt"), version("keras"), settings, task.classes, task.features]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in (*task.train, *task.validation, *(task.stopping or ())):
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
