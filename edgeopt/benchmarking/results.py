"""What a benchmark is given, how and where it runs, and what it returns."""

import sys
from dataclasses import dataclass, field
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.statistics import Comparison, compare
from edgeopt.data.dataset import Dataset
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.runtimes.base import Executed
from edgeopt.serialisation import Record, flattened

MAX_THREADS = 1024
# Fields that only some routes obey. Each is None or False unless it was asked for.
DEVICE_OPTIONS = (
    *("cores", "pace", "sustain", "remote_python", "tool", "download_tool", "gpu"),
    *("host", "port", "runtime_dir"),
)


@dataclass(frozen=True)
class Settings:
    device: str = "local"
    threads: int = 1
    data: Any = None
    max_seconds: float | None = None
    progress: bool = False
    cores: str | None = None  # big, little, all, or numbers such as 4-7
    pace: float | None = None  # milliseconds
    sustain: float | None = None  # seconds
    timeout: float = 120.0  # seconds of silence after which a device counts as hung
    remote_python: str | None = None
    tool: str | PathLike[str] | None = None
    download_tool: bool = False
    gpu: bool = False
    host: str | None = None
    port: int | None = None
    runtime_dir: str | PathLike[str] | None = None
    target: str | None = None  # the column of `data` that is not an input

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads!r}.")
        for name in "max_seconds", "pace", "sustain", "timeout":
            value = getattr(self, name)
            if value is not None and not 0 < value < inf:
                raise UsageError(f"{name.replace('_', '-')} must be above 0, not {value!r}.")

    @property
    def inputs(self) -> str:
        if self.data is None:
            return "random"
        if isinstance(self.data, str):
            return self.data
        return self.data.name if isinstance(self.data, Dataset | Path) else "given"

    def tell(self, text: str) -> None:
        """A line for the person who is waiting."""
        if self.progress:
            print(text, file=sys.stderr, flush=True)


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
class Timing(Record):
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

    def _json_fields(self) -> dict[str, Any]:
        """Flat, and with the same keys for every model of a run."""
        record = {k: v for k, v in vars(self).items() if k not in ("executed", "variant")}
        record |= flattened(self.executed, Executed)
        if variant := self.variant:
            record |= {key: getattr(variant, key) for key in ("activation", "fused", "accuracy")}
            record |= flattened(variant.fusing, Comparison, "fusing_")
            record |= flattened(variant.activation_cost, Comparison, "activation_")
        return record


@dataclass(frozen=True)
class BenchResult(Record):
    format_version = 1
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

    def _json_fields(self) -> dict[str, Any]:
        return vars(self) | {"results": [timing.to_dict() for timing in self.results]}


class CutShort(BaseException):
    """A run that ended early. `result` holds what was measured until then."""

    def __init__(self, result: BenchResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        kept = (
            f" Kept its {result.processes} finished processes in {f}." for f in result.files[:1]
        )
        return f"{result.incomplete}{''.join(kept)}"


class Incomplete(CutShort, EdgeoptError):
    """After a fault."""


class Interrupted(CutShort, KeyboardInterrupt):
    """After Ctrl-C."""
