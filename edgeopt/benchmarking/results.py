"""What a benchmark is given, and what it returns."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.statistics import Comparison, compare
from edgeopt.errors import EdgeoptError
from edgeopt.runtimes.ops import Executed

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Candidate:
    """A file to time. The worker imports `opener` and calls it as `opener(path, threads=N)`."""

    path: str | PathLike[str]
    label: str | None = None
    opener: str = "edgeopt.runtimes.loading:load"

    @property
    def name(self) -> str:
        return self.label or str(self.path)


@dataclass(frozen=True)
class Variant:
    """A model's place in the standard comparison."""

    activation: str
    fused: bool
    accuracy: float | None
    fusing: Comparison | None  # against the same model unfused
    activation_cost: Comparison | None  # against ReLU, in the same form on the same runtime


@dataclass(frozen=True)
class Timing:
    """One model's result. `overhead_us` is the cost of calling the runtime from Python.

    The times include it, unless the run has `overhead_removed`.
    """

    model: str
    runtime: str
    median_us: float
    p90_us: float | None  # None where a route does not give this percentile
    p95_us: float | None
    p99_us: float | None
    ratio: float
    ratio_ci: tuple[float, float]
    verdict: str
    overhead_us: float | None
    load_ms: float
    first_call_us: float
    size_bytes: int
    sha256: str
    input_shapes: dict[str, tuple[int, ...]]
    loads: int
    single_calls: int
    process_us: list[float]
    executed: Executed | None
    delegation: str | None = None  # None where a route cannot tell
    output_error: float | None = None  # against the host's, as a share of the largest value
    sustained: list[tuple[float, float]] | None = None  # seconds from its start, and µs a call
    variant: Variant | None = None

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.ratio, self.ratio_ci, self.verdict)

    def against(self, baseline: Timing) -> Comparison:
        """This model's time over that of another from the same run."""
        return compare(self.process_us, baseline.process_us)

    def to_dict(self) -> dict[str, Any]:
        """One flat record, with the same keys for every model of a run."""
        record = asdict(self)
        del record["executed"], record["variant"]
        record |= self.executed._asdict() if self.executed else dict.fromkeys(Executed._fields)
        if variant := self.variant:
            record |= {key: getattr(variant, key) for key in ("activation", "fused", "accuracy")}
            for prefix, pair in ("fusing", variant.fusing), ("activation", variant.activation_cost):
                record |= {
                    f"{prefix}_{key}": getattr(pair, key, None) for key in Comparison._fields
                }
        return record


@dataclass(frozen=True)
class BenchResult:
    results: list[Timing]
    device: str
    threads: int
    inputs: str
    overhead_removed: bool
    processes: int
    seconds: float
    hardware: dict[str, Any]
    versions: dict[str, str]
    notes: list[str]
    pace_ms: float | None = None
    incomplete: str | None = None  # the fault that ended the run early
    network: str | None = None  # the layer sizes of a standard comparison
    files: list[Path] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # of the files written, by name

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "results": [timing.to_dict() for timing in self.results],
            "files": [str(path) for path in self.files],
        }


class CutShort(BaseException):
    """A run that ended early. `result` holds what was measured until then."""

    def __init__(self, result: BenchResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        kept = (
            f" Kept its {result.processes} finished processes in {result.files[0]}."
            if result.files
            else ""
        )
        return f"{result.incomplete}{kept}"


class Incomplete(CutShort, EdgeoptError):
    """After a fault."""


class Interrupted(CutShort, KeyboardInterrupt):
    """After Ctrl-C."""
