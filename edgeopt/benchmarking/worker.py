"""The process that opens and times models: a line of JSON on stdin, JSON lines on stdout.

It needs only Python 3.9, NumPy and the runtimes of its files, so that a board can run it.
"""

from __future__ import annotations

import gc
import json
import os
import platform
import sys
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from importlib import import_module
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import Any, cast

import numpy as np

from edgeopt.benchmarking.protocol import CHECKED_CALLS, run_rounds, sustain, time_load
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Feed, Runner, Timer

Message = dict[str, Any]
Open = Callable[[Message], tuple[Runner, float]]  # also gives the seconds that it took


def probe(job: Message, open_model: Open) -> Message:
    """For each format, why its runtime cannot be imported here, or None."""
    missing: dict[str, str | None] = {}
    for format, module in ("tflite", "litert"), ("onnx", "ort"):
        try:
            import_module(f"edgeopt.runtimes.{module}")
            missing[format] = None
        except Exception as error:  # one built for another NumPy fails in many ways
            missing[format] = brief(error)
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    return {"missing": missing, "versions": versions}


def inspect_models(job: Message, open_model: Open) -> Message:
    """What the host must know before timing. Done here because a damaged file can crash."""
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
                "outputs": _outputs(runner, model["feeds"]) if "feeds" in model else None,
                "executed": None if "optimised" in model else runner.executed(),
            }
        )
        if "optimised" in model:
            cast(Any, runner).save_optimised(Path(model["optimised"]))
    return {"models": models}


def _outputs(runner: Runner, feeds: str) -> list[list[str]]:
    def encoded(array: np.ndarray) -> str:
        content = BytesIO()
        np.save(content, array.astype(str) if array.dtype.hasobject else array)
        return b64encode(content.getvalue()).decode()

    calls = _read_feeds(feeds)[:CHECKED_CALLS]
    return [[encoded(array) for array in runner._invoke(feed)] for feed in calls]


def time_models(job: Message, open_model: Open) -> Message:
    overheads = {}
    # This also keeps each runtime's import and set-up out of the load times.
    for runtime, model in {model["runtime"]: model for model in job["models"]}.items():
        timer = open_model(model)[0].overhead_timer()
        if timer is not None:
            overheads[runtime] = time_load(timer, 0.0, job["pace"]).loop_means

    def load(model: Message, feeds: list[Feed]) -> tuple[Timer, float]:
        runner, seconds = open_model(model)
        start = perf_counter()
        timer = runner.timer(feeds)  # a model with free dimensions is prepared only now
        return timer, seconds + perf_counter() - start

    feeds = {path: _read_feeds(path) for path in {model["feeds"] for model in job["models"]}}
    loaders = [partial(load, model, feeds[model["feeds"]]) for model in job["models"]]
    loads = run_rounds(loaders, job["seconds"], job["seed"], pace=job["pace"])
    return {"loads": loads, "overheads": overheads}


def sustain_model(job: Message, open_model: Open) -> Message:
    (model,) = job["models"]
    timer = open_model(model)[0].timer(_read_feeds(model["feeds"]))
    return {"points": sustain(timer, job["seconds"], job["pace"])}


def _read_feeds(path: str) -> list[Feed]:
    with np.load(path) as archive:
        stacks = [archive[name] for name in archive.files]
    calls = len(stacks[0]) if stacks else 1
    return [[np.array(stack[call]) for stack in stacks] for call in range(calls)]


def main() -> None:
    job = json.loads(sys.stdin.readline())
    if job.get("cores"):  # before any model is loaded, so that its threads inherit them
        os.sched_setaffinity(0, job["cores"])
    # Runtimes print; only our lines may reach the host.
    host = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)

    def send(**message: Any) -> None:
        print(json.dumps(message), file=host, flush=True)

    def open_model(model: Message) -> tuple[Runner, float]:
        # Names the culprit after a crash, and ends this process if the host has gone.
        send(model=model["label"])
        gc.collect(0)
        module, _, function = model["opener"].partition(":")
        opener = getattr(import_module(module), function)
        start = perf_counter()
        runner = opener(Path(model["path"]), threads=job["threads"], **model["options"])
        return runner, perf_counter() - start

    gc.disable()  # a collection in the middle of a loop would be charged to the model
    tasks = {
        "probe": probe,
        "inspect": inspect_models,
        "time": time_models,
        "sustain": sustain_model,
    }
    try:
        send(result=tasks[job["task"]](job, open_model))
    except EdgeoptError as error:
        send(refusal=str(error))
    except Exception as error:  # the runtimes' error classes share no narrower base
        send(failure=brief(error))


if __name__ == "__main__":
    main()
