"""The process that opens and times models: a JSON job on stdin, JSON lines on stdout.

It needs only Python 3.9, NumPy and the runtimes of its files, so that a board can run it.
"""

from __future__ import annotations

import gc
import json
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from edgeopt.benchmarking import machine
from edgeopt.benchmarking.protocol import run_rounds, time_load
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Feed, Runner
from edgeopt.runtimes.timer import Timer

Record = dict[str, Any]
Open = Callable[[Record], tuple[Runner, float]]  # also gives the seconds that it took


def inspect_models(job: Record, open_model: Open) -> Record:
    """What the host must know before timing. Done here because a damaged file can crash."""
    cores = machine.choose_cores(job["threads"])
    models = []
    for model in job["models"]:
        runner, _ = open_model(model)
        options = {**model["options"], **runner.timing_options()}
        if options != model["options"]:
            runner, _ = open_model({**model, "options": options})
        models.append(
            {
                "options": options,
                "runtime": runner.runtime,
                "version": runner.version,
                "native": runner.native,
                "inputs": [(*spec[:2], np.dtype(spec.dtype).name) for spec in runner.inputs],
                "quantization": runner.quantization(),
                "executed": runner.executed(),
            }
        )
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    return {"models": models, "hardware": machine.describe(cores), "versions": versions}


def time_models(job: Record, open_model: Open) -> Record:
    machine.pin(job["cores"])
    overheads = {}
    # This also keeps each runtime's import and set-up out of the load times.
    for runtime, model in {model["runtime"]: model for model in job["models"]}.items():
        timer = open_model(model)[0].overhead_timer()
        if timer is not None:
            overheads[runtime] = time_load(timer, 0.0).loop_means

    def load(model: Record, feeds: list[Feed]) -> tuple[Timer, float]:
        runner, seconds = open_model(model)
        start = perf_counter()
        timer = runner.timer(feeds)  # a model with free dimensions is prepared only now
        return timer, seconds + perf_counter() - start

    feeds = {path: _read_feeds(path) for path in {model["feeds"] for model in job["models"]}}
    loaders = [partial(load, model, feeds[model["feeds"]]) for model in job["models"]]
    return {"loads": run_rounds(loaders, job["seconds"], job["seed"]), "overheads": overheads}


def _read_feeds(path: str) -> list[Feed]:
    with np.load(path) as archive:
        stacks = [archive[name] for name in archive.files]
    calls = len(stacks[0]) if stacks else 1
    return [[np.array(stack[call]) for stack in stacks] for call in range(calls)]


def main() -> None:
    job = json.load(sys.stdin)
    # Runtimes print; only our lines may reach the host.
    host = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(**message: Any) -> None:
        print(json.dumps(message), file=host, flush=True)

    def open_model(model: Record) -> tuple[Runner, float]:
        # Names the culprit after a crash, and ends this process if the host has gone.
        send(model=model["label"])
        gc.collect(0)
        module, _, function = model["opener"].partition(":")
        opener = getattr(import_module(module), function)
        start = perf_counter()
        runner = opener(Path(model["path"]), threads=job["threads"], **model["options"])
        return runner, perf_counter() - start

    gc.disable()  # a collection in the middle of a loop would be charged to the model
    task = {"inspect": inspect_models, "time": time_models}[job["task"]]
    try:
        send(result=task(job, open_model))
    except EdgeoptError as error:
        send(refusal=str(error))
    except Exception as error:  # the runtimes' error classes share no narrower base
        send(failure=brief(error))


if __name__ == "__main__":
    main()
