"""One run: look at the files, move them to the device, check their outputs, time them, sum up."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices import connected
from edgeopt.benchmarking.devices.base import Device, Model, Opened, Plan, Process
from edgeopt.benchmarking.devices.local import LocalDevice
from edgeopt.benchmarking.preparing import output_error, prepare, with_outputs
from edgeopt.benchmarking.protocol import Load
from edgeopt.benchmarking.results import (
    BenchResult,
    Candidate,
    Incomplete,
    Interrupted,
    Settings,
    Timing,
)
from edgeopt.benchmarking.sampling import Samples, Watch, gather
from edgeopt.benchmarking.statistics import compare, ends, typical
from edgeopt.errors import EdgeoptError
from edgeopt.files import sha256
from edgeopt.progress import progress_bar
from edgeopt.runtimes.base import FREE_DIMENSION, Spec

FEWEST_KEPT = 2  # processes: one gives no interval
CALLS_FOR_P99 = 100
DRIFT = 0.1
PROCESSES_FOR_DRIFT = 4
NOTABLE_ERROR = 1e-3


def measure(
    candidates: Sequence[Candidate],
    settings: Settings,
    pairs: Iterable[tuple[int, int]] = (),
    device: Device | None = None,
) -> BenchResult:
    """Compares each candidate with the first. `pairs`, if given, are those to make sharp.

    `device` is that of `settings`, if it is already connected. A fault in the middle is raised as
    a `CutShort` that holds what was measured.
    """
    with (
        nullcontext(device) if device else connected(settings) as device,
        tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch,
    ):
        pairs = list(pairs) or [(index, 0) for index in range(1, len(candidates))]
        run = _Run(device, candidates, pairs, Path(scratch))
        try:
            run.sample()
            if settings.sustain:
                run.sustain(settings.sustain)
        except (EdgeoptError, KeyboardInterrupt) as fault:
            if run.samples.processes < FEWEST_KEPT:
                raise
            if isinstance(fault, KeyboardInterrupt):
                raise Interrupted(run.result("interrupted by Ctrl-C.")) from None
            raise Incomplete(run.result(str(fault))) from fault
        return run.result(None)


class _Run:
    def __init__(
        self,
        device: Device,
        candidates: Sequence[Candidate],
        pairs: list[tuple[int, int]],
        scratch: Path,
    ) -> None:
        self._start, self._device, self._pairs = perf_counter(), device, pairs
        self._settings = settings = device.settings
        self._pace = (settings.pace or 0) / 1000
        self._models = prepare(candidates, settings, scratch)
        self._elsewhere = not isinstance(device, LocalDevice)
        if self._elsewhere:
            _require_formats(device, self._models)
            self._models = with_outputs(self._models, settings)
        self._opened = device.load(self._models)
        self._errors = [
            output_error(model, opened.outputs, settings.gpu) if opened.outputs else None
            for model, opened in zip(self._models, self._opened, strict=True)
        ]
        # A time from a native loop has no call overhead, so those beside it must lose theirs.
        self._net = any(opened.native for opened in self._opened)
        net_of = [opened.runtime for opened in self._opened if self._net]
        self.samples = Samples(len(self._models), net_of, paced=bool(self._pace))
        self._watch = Watch(device.sensors, settings.tell)

    def sample(self) -> None:
        count = len(self._models)
        max_seconds = self._settings.max_seconds or 8 + count
        # Long beside a process's start, short enough to fit many processes.
        seconds = min(0.2 + 0.05 * count, max_seconds / 16)

        def run_process(seed: int) -> Process:
            if seed:
                self._watch.record()
            return self._device.run_process(Plan(seconds, seed, self._pace))

        self._watch.cool_down()
        with progress_bar("Timing", 1, enabled=self._settings.progress) as advance:
            gather(run_process, self.samples, self._pairs, max_seconds, advance)
        self._watch.record()

    def sustain(self, seconds: float) -> None:
        count = len(self._models)
        with progress_bar("Sustaining", count, enabled=self._settings.progress) as advance:
            for index in range(count):
                advance(0, f"model {index + 1} of {count}, {seconds:g} s each")
                self._watch.cool_down()
                self.samples.add_sustained(index, self._device.sustain(index, seconds, self._pace))
                self._watch.record()
                advance(1, "")

    def result(self, fault: str | None) -> BenchResult:
        device, settings, samples = self._device, self._settings, self.samples
        hardware = device.hardware() | self._watch.facts()
        timings = [self._timing(index) for index in range(len(self._models))]
        settled = bool(fault) or samples.settled(self._pairs)
        notes = [*device.notes(), *self._watch.notes()]
        notes += run_notes(hardware, settings, settled, timings, self._elsewhere)
        for timing, model, loads in zip(timings, self._models, samples.loads, strict=True):
            notes += model_notes(timing, loads, model.inputs, settings.data is None)
        runtimes = {opened.runtime: opened.version for opened in self._opened}
        return BenchResult(
            results=timings,
            device=settings.device,
            threads=settings.threads,
            inputs=settings.inputs,
            overhead_removed=self._net,
            processes=samples.processes,
            seconds=perf_counter() - self._start,
            hardware=hardware,
            versions={"edgeopt": version("edgeopt"), **device.versions(), **runtimes},
            notes=list(dict.fromkeys(notes)),
            pace_ms=settings.pace,
            incomplete=fault,
        )

    def _timing(self, index: int) -> Timing:
        model, opened, samples = self._models[index], self._opened[index], self.samples
        loads, process_us = samples.loads[index], samples.process_us[index]
        singles = np.concatenate([load.singles for load in loads])
        p90, p95, p99 = (
            1e6 * float(np.percentile(singles, q)) if len(singles) else None for q in (90, 95, 99)
        )
        if given := [load.p95 for load in loads if load.p95]:
            p95 = 1e6 * float(np.median(given))
        overheads = samples.overheads[opened.runtime]
        shapes = zip(model.inputs, model.feeds, strict=True)
        return Timing(
            model=model.label,
            runtime=opened.runtime,
            median_us=typical(process_us),
            p90_us=p90,
            p95_us=p95,
            p99_us=p99,
            **compare(process_us, samples.process_us[0])._asdict(),
            overhead_us=1e6 * float(np.median(overheads)) if overheads else None,
            load_ms=1e3 * float(np.median([load.load for load in loads])),
            first_call_us=1e6 * float(np.median([load.first_call for load in loads])),
            size_bytes=opened.size_bytes or model.path.stat().st_size,
            sha256=sha256(model.path),
            input_shapes={spec.name: stack.shape[1:] for spec, stack in shapes},
            loads=len(loads),
            single_calls=len(singles),
            process_us=process_us,
            executed=opened.executed,
            delegation=opened.delegation or _delegation(opened),
            output_error=self._errors[index],
            sustained=samples.sustained.get(index),
        )


def _require_formats(device: Device, models: Sequence[Model]) -> None:
    reasons = device.formats()
    for model in models:
        if reason := reasons.get(model.format, "only .tflite, .onnx and .c files can be sent"):
            raise EdgeoptError(
                f"cannot run {model.label} on {device.settings.device}: {reason.rstrip('.')}."
            )


def _delegation(opened: Opened) -> str | None:
    if not (executed := opened.executed):
        return None
    if not executed.partitions:
        return "none"
    return "XNNPACK, in part" if executed.outside_delegate else "XNNPACK, all ops"


def run_notes(
    hardware: Mapping[str, Any],
    settings: Settings,
    settled: bool,
    timings: Sequence[Timing],
    elsewhere: bool,
) -> Iterator[str]:
    cores, threads = hardware["pinned_cores"], settings.threads
    if cores is None and settings.cores != "all":
        yield "A process cannot be pinned to a core on this system, so expect more noise."
    if cores and len(cores) < threads:
        yield f"There are more threads ({threads}) than cores to run them ({len(cores)})."
    if cores and sum(not set(cores).isdisjoint(each) for each in hardware["clusters"]) > 1:
        yield "The cores differ in speed, and the slowest may set the pace."
    if threads > 1 and any(timing.runtime == "C" for timing in timings):
        yield "C runs on one thread, whatever --threads says."
    if elsewhere and (names := _runtimes([t for t in timings if t.output_error is None])):
        yield f"This route returns no outputs from {names}, so they were not checked."
    if elsewhere and (names := _runtimes([t for t in timings if t.executed is None])):
        yield f"This route cannot tell whether {names} kept an unfused model's BN."
    levels = [typical(times) for times in zip(*(t.process_us for t in timings), strict=True)]
    first, last = ends(levels, 0.4)
    if len(levels) >= PROCESSES_FOR_DRIFT and abs(change := last / first - 1) > DRIFT:
        yield (
            f"Times drifted by {change:+.0%} during the run, from heat or other programs; "
            "trust the ratios more than the times."
        )
    if not settled:
        yield (
            "Time ran out with an interval still wide, so `same` may hide a difference. "
            "Close other programs, or give `edgeopt bench` a higher --max-seconds."
        )


def _runtimes(timings: Sequence[Timing]) -> str:
    return " or ".join(dict.fromkeys(timing.runtime for timing in timings))


def model_notes(
    timing: Timing, loads: Sequence[Load], specs: Sequence[Spec], random_inputs: bool
) -> Iterator[str]:
    name, executed = timing.model, timing.executed
    if executed and executed.bn_ops_run < executed.bn_ops_in_file:
        yield (
            f"{name}: {timing.runtime} folded {executed.bn_ops_in_file - executed.bn_ops_run} of "
            f"{executed.bn_ops_in_file} BN ops on loading, so this is not an unfused time."
        )
    if executed and (executed.partitions or 0) > 1:
        outside = ", ".join(dict.fromkeys(executed.outside_delegate or ["its own limits"]))
        yield f"{name}: XNNPACK runs it in {executed.partitions} partitions, split by {outside}."
    if (timing.output_error or 0) > NOTABLE_ERROR:
        yield f"{name}: outputs differ from this computer's by {timing.output_error:.1%}."
    for spec in specs:
        shape = timing.input_shapes[spec.name]
        if random_inputs and None in spec.shape[1:]:
            yield (
                f"{name}: free dimensions of input '{spec.name}' were set to {FREE_DIMENSION}, "
                f"giving {shape}; --data sets them."
            )
    if specs and specs[0].shape and (batch := specs[0].shape[0] or 1) > 1:
        yield f"{name}: its first axis is fixed at {batch}; times are for the whole call."
    if 4 * sum(not load.steady for load in loads) > len(loads):
        yield f"{name}: it was often still speeding up when the warm-up ended."
    if 0 < timing.single_calls < CALLS_FOR_P99:
        yield f"{name}: p90 and p99 rest on only {timing.single_calls} calls."
