"""A float32 export: the file must agree with its source."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeopt.exporting.gate import Quality
from edgeopt.exporting.targets.base import Target
from edgeopt.exporting.verification import Verifier
from edgeopt.files import staging
from edgeopt.graph.graph import Graph
from edgeopt.graph.grids import PortScale
from edgeopt.runtimes.base import Runner


@dataclass(frozen=True)
class Verdict:
    """What checking a file found. The last two are for reduced precision."""

    max_error: float
    allowance_used: float
    unverified_outputs: list[str]
    notes: list[str]
    quality: list[Quality] = field(default_factory=list)
    float_ops: list[str] | None = None


class ExactExport:
    """`tapped` is the folded graph, with the verifier's taps among its outputs."""

    def __init__(self, tapped: Graph, verifier: Verifier) -> None:
        self.tapped, self.verifier = tapped, verifier
        self.graph = verifier.without_taps(tapped)
        self.scales: dict[str, PortScale] = {}
        self.samples = len(verifier.samples[0])
        self.held_out: int | None = None

    def write(self, target: Target, path: Path) -> Verdict:
        taps = []
        with staging(path.parent) as scratch:
            twin = scratch / path.name
            if self.verifier.taps:
                target.write(self.tapped, twin)
            target.write(self.graph, path)
            if self.verifier.taps:
                target.build([twin, path])
                taps = self.verifier.run(target.open(twin))
        runner = target.open(path)
        actual = self.verifier.run(runner) + taps[len(runner.outputs) :]
        notes = target.notes(runner) + self.verifier.notes
        del runner  # the check may need the room for a float64 run
        return Verdict(*self.verifier.check(path.name, actual), notes)

    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        # Seeded afresh, so that no row of the user's data ends up in their firmware.
        return Verifier(self.verifier.source, None, allow_unverified=True).known_answers(runner)
