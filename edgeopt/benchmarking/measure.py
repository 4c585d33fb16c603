"""One run: look at the files, make their inputs, time them, and sum up."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from edgeopt.benchmarking.feeds import make_feeds
from edgeopt.benchmarking.local import run_job
from edgeopt.benchmarking.notes import model_notes, run_notes
from edgeopt.benchmarking.results import BenchResult, Candidate, Timing
from edgeopt.benchmarking.sampling import Samples, gather
from edgeopt.benchmarking.statistics import compare, typical
from edgeopt.data.dataset import Dataset
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.files import sha256
from edgeopt.progress import progress_bar
from edgeopt.runtimes.base import Spec
from edgeopt.runtimes.compiled import library_of
from edgeopt.runtimes.ops import Executed

MAX_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    device: str = "local"
    threads: int = 1
    data: Any = None
    max_seconds: float | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.device != "local":
            raise UsageError(f"there is no device {self.device!r}; use local, this computer's CPU.")
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads!r}.")
        if self.max_seconds is not None and not self.max_seconds > 0:
            raise UsageError(f"max-seconds must be above 0, not {self.max_seconds!r}.")

    @property
    def inputs(self) -> str:
        if self.data is None:
            return "random"
        if isinstance(self.data, str):
            return self.data
        return self.data.name if isinstance(self.data, Dataset | Path) else "given"


@dataclass(frozen=True)
class _Model:
    """A file that has been opened once and given its inputs."""

    order: dict[str, Any]  # its entry in a worker's job
    specs: list[Spec]
    shapes: dict[str, tuple[int, ...]]
    executed: Executed | None


def measure(
    candidates: Sequence[Candidate], settings: Settings, pairs: Iterable[tuple[int, int]] = ()
) -> BenchResult:
    """Compares each candidate with the first. `pairs`, if given, are those to make sharp."""
    start, count = perf_counter(), len(candidates)
    pairs = list(pairs) or [(index, 0) for index in range(1, count)]
    max_seconds = settings.max_seconds or 8 + count
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        orders = [_order(c, Path(scratch, f"{at}.library")) for at, c in enumerate(candidates)]
        found = run_job({"task": "inspect", "models": orders, "threads": settings.threads})
        cores = found["hardware"]["pinned_cores"]
        models = _prepare(orders, found["models"], settings.data, Path(scratch))
        job = {
            "task": "time",
            "models": [model.order for model in models],
            "threads": settings.threads,
            "cores": cores,
            # Long beside a process's start, short enough to fit many processes.
            "seconds": min(0.2 + 0.05 * count, max_seconds / 16),
        }
        # A time from a native loop has no call overhead, so those beside it must lose theirs.
        net = any(facts["native"] for facts in found["models"])
        net_of = [facts["runtime"] for facts in found["models"] if net]
        with progress_bar("Timing", 1, enabled=settings.progress) as advance:
            samples = gather(
                lambda seed: run_job({**job, "seed": seed}),
                count,
                pairs,
                max_seconds,
                advance,
                net_of=net_of,
            )
        timings = [_timing(model, samples, index) for index, model in enumerate(models)]
    notes = list(run_notes(cores, settings.threads, samples.settled(pairs)))
    for timing, model, loads in zip(timings, models, samples.loads, strict=True):
        notes += model_notes(timing, loads, model.specs, settings.data is None)
    if net and settings.threads > 1:
        notes.append("C runs on one thread, whatever --threads says.")
    runtimes = {facts["runtime"]: facts["version"] for facts in found["models"]}
    return BenchResult(
        results=timings,
        device=settings.device,
        threads=settings.threads,
        inputs=settings.inputs,
        overhead_removed=net,
        processes=samples.processes,
        seconds=perf_counter() - start,
        hardware=found["hardware"],
        versions={"edgeopt": version("edgeopt"), **found["versions"], **runtimes},
        notes=list(dict.fromkeys(notes)),
    )


def _order(candidate: Candidate, library: Path) -> dict[str, Any]:
    """A C file is compiled here, once, and not by every worker."""
    path, options = Path(candidate.path), {}
    if path.suffix in (".c", ".h"):
        library.write_bytes(library_of(path))
        options["library"] = str(library)
    return {
        "label": candidate.name,
        "path": str(path),
        "opener": candidate.opener,
        "options": options,
    }


def _prepare(
    orders: list[dict[str, Any]], found: list[dict[str, Any]], data: Any, scratch: Path
) -> list[_Model]:
    models = []
    feeds: dict[str, tuple[Path, list[tuple[int, ...]]]] = {}  # shared where the inputs are alike
    for order, facts in zip(orders, found, strict=True):
        specs = [Spec(name, tuple(shape), np.dtype(kind)) for name, shape, kind in facts["inputs"]]
        key = repr((specs, facts["quantization"]))
        if key not in feeds:
            try:
                stacks = make_feeds(specs, facts["quantization"], data)
            except EdgeoptError as error:
                raise type(error)(f"no inputs for {order['label']}: {error}") from error
            feeds[key] = scratch / f"{len(feeds)}.npz", [stack.shape[1:] for stack in stacks]
            np.savez(feeds[key][0], *stacks)
        path, shapes = feeds[key]
        learned = {"options": facts["options"], "runtime": facts["runtime"], "feeds": str(path)}
        models.append(
            _Model(
                order=order | learned,
                specs=specs,
                shapes={spec.name: shape for spec, shape in zip(specs, shapes, strict=True)},
                executed=facts["executed"] and Executed(*facts["executed"]),
            )
        )
    return models


def _timing(model: _Model, samples: Samples, index: int) -> Timing:
    path, runtime = Path(model.order["path"]), model.order["runtime"]
    loads, process_us = samples.loads[index], samples.process_us[index]
    singles = np.concatenate([load.singles for load in loads])
    overheads = samples.overheads[runtime]
    return Timing(
        model=model.order["label"],
        runtime=runtime,
        median_us=typical(process_us),
        p90_us=1e6 * float(np.percentile(singles, 90)),
        p99_us=1e6 * float(np.percentile(singles, 99)),
        **compare(process_us, samples.process_us[0])._asdict(),
        overhead_us=1e6 * float(np.median(overheads)) if overheads else None,
        load_ms=1e3 * float(np.median([load.load for load in loads])),
        first_call_us=1e6 * float(np.median([load.first_call for load in loads])),
        size_bytes=Path(model.order["options"].get("library", path)).stat().st_size,
        sha256=sha256(path),
        input_shapes=model.shapes,
        loads=len(loads),
        single_calls=len(singles),
        process_us=process_us,
        executed=model.executed,
    )
