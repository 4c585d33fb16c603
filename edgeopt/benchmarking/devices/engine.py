"""One way of running models on a device. A device may use several in one run."""

from collections.abc import Sequence
from typing import Protocol

from edgeopt.benchmarking.devices.base import Model, Opened, Plan, Process
from edgeopt.benchmarking.protocol import Point


class Engine(Protocol):
    """Its methods are a `Device`'s, for the models that it was given."""

    def load(self, models: Sequence[Model]) -> list[Opened]: ...

    def run_process(self, plan: Plan) -> Process: ...

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]: ...
