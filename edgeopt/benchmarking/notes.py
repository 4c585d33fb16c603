"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterator, Sequence

from edgeopt.benchmarking.protocol import Load
from edgeopt.benchmarking.results import Timing
from edgeopt.runtimes.base import FREE_DIMENSION, Spec

CALLS_FOR_P99 = 100


def run_notes(cores: list[int] | None, threads: int, settled: bool) -> Iterator[str]:
    if cores is None:
        yield "This system does not let a process be pinned to a core, so expect more noise."
    elif len(cores) < threads:
        yield f"There are more threads ({threads}) than cores to run them ({len(cores)})."
    if not settled:
        yield (
            "Time ran out with an interval still wide, so `same` may hide a difference. "
            "Close other programs, or give `edgeopt bench` a higher --max-seconds."
        )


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
    if timing.single_calls < CALLS_FOR_P99:
        yield f"{name}: p90 and p99 rest on only {timing.single_calls} calls."
