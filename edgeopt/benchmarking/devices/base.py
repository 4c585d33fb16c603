"""What every route to a device offers. A device only moves files, and returns outputs and samples.

`measure` calls, in this order: `connect`, `formats` and `c_target` (for the standard comparison),
`load`, `hardware`, then `run_process` many times with `sensors` between, `sustain` if asked,
`notes`, and always `close`. A fault is an `EdgeoptError`. Checking the outputs, the statistics
and keeping what was measured before a fault are the caller's work.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.benchmarking.protocol import Load, Point
from edgeopt.benchmarking.results import Settings
from edgeopt.runtimes.base import Executed, Spec


class Opened(NamedTuple):
    """A model as one device runs it."""

    runtime: str  # names it in the tables, and is its key in `Process.overheads`
    version: str
    # For each of the first `protocol.CHECKED_CALLS`, the outputs in the file's order, in any shape.
    outputs: list[list[np.ndarray]] | None = None  # None: this route cannot return them
    executed: Executed | None = None  # None: this route cannot tell
    native: bool = False  # timed with no call overhead, so the others must lose theirs
    size_bytes: int | None = None  # where that is not the file's
    delegation: str | None = None  # what a delegate took, where `executed` does not say


@dataclass(frozen=True)
class Model:
    """A file that the host has opened once and made inputs for."""

    label: str
    path: Path
    format: str  # tflite, onnx or c; anything else comes with an opener of its own
    inputs: list[Spec]
    feeds: list[np.ndarray]  # for each input, the arrays of successive calls on a new first axis
    feeds_file: Path  # the same as an .npz; one file serves all models whose inputs are alike
    opener: str
    options: dict[str, Any]  # for the opener; `keep_bn` asks that BatchNorm is not folded
    on_host: Opened  # with outputs, unless the device is this computer


class Plan(NamedTuple):
    """One fresh process's work, as `protocol.run_rounds` does it."""

    seconds: float
    seed: int
    pace: float = 0.0  # seconds of idleness before each call


class Process(NamedTuple):
    """One fresh process's samples, in seconds."""

    loads: list[list[Load]]  # for each model, at least one
    overheads: dict[str, list[float]]  # by runtime: the same call on a model that does nothing


class Sensors(NamedTuple):
    celsius: float | None = None
    hot: bool = False
    under_voltage: bool = False


class Engine(ABC):
    """One way of running models. A device is one, and may hand each format on to another."""

    @abstractmethod
    def load(self, models: Sequence[Model]) -> list[Opened]:
        """Moves the models and their inputs over, and runs each for its outputs."""

    @abstractmethod
    def run_process(self, plan: Plan) -> Process:
        """Times every model in a fresh process, or the nearest thing that the device has."""

    @abstractmethod
    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        """Calls one model for `seconds`, as `protocol.sustain` does."""


class Device(Engine):
    # Of the fields in `DEVICE_OPTIONS`, those that this route obeys; others are refused.
    options: tuple[str, ...] = ()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def connect(self) -> None:
        """Fails early if the device is out of reach. Waiting for a person belongs in `load`."""

    def close(self) -> None:
        """Stops and removes everything. Called after any fault too, so it must not raise."""

    @abstractmethod
    def formats(self) -> dict[str, str | None]:
        """For each of tflite, onnx and c: None if it runs here, else why not and the way out."""

    def c_target(self) -> str:
        """The `export(target=...)` whose tuning suits this device."""
        return "generic"

    @abstractmethod
    def hardware(self) -> dict[str, Any]:
        """JSON facts for the record: at least `cpu`, a name, and `pinned_cores`, a list or None."""

    def versions(self) -> dict[str, str]:
        """Of software other than the runtimes."""
        return {}

    def sensors(self) -> Sensors:
        return Sensors()

    def notes(self) -> list[str]:
        """What a reader must know about this route, or about what happened on it."""
        return []
