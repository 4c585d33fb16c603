"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgeopt.benchmarking.protocol import Load
from edgeopt.benchmarking.results import Timing
from edgeopt.benchmarking.settings import Settings
from edgeopt.benchmarking.statistics import ends, typical
from edgeopt.runtimes.base import FREE_DIMENSION, Spec

CALLS_FOR_P99 = 100
DRIFT = 0.1
PROCESSES_FOR_DRIFT = 4
NOTABLE_ERROR = 1e-3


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
