"""The host's side of `benchmarking.worker`: its jobs and its answers, wherever it runs."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices.base import Model, Opened, Plan, Process
from edgeopt.benchmarking.protocol import PACED_CALLS, Load, Point
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.ops import Executed

Record = dict[str, Any]
# Runs a job, which may rightly be silent for so many seconds, and gives its result.
RunJob = Callable[[Record, float], Record]


def order_for(model: Model, runtime: str) -> Record:
    """A model's entry in a job."""
    return {
        "label": model.label,
        "path": str(model.path),
        "opener": model.opener,
        "options": model.options,
        "runtime": runtime,
        "feeds": str(model.feeds_file),
    }


def opened_from(facts: Record) -> Opened:
    calls = facts.get("outputs")
    return Opened(
        runtime=facts["runtime"],
        version=facts["version"],
        outputs=calls and [[np.load(BytesIO(b64decode(text))) for text in call] for call in calls],
        executed=facts["executed"] and Executed(*facts["executed"]),
        native=facts["native"],
    )


def time_orders(run_job: RunJob, orders: list[Record], plan: Plan) -> Process:
    answer = run_job({"task": "time", "models": orders, **plan._asdict()}, PACED_CALLS * plan.pace)
    loads = [[Load(*record) for record in records] for records in answer["loads"]]
    return Process(loads, answer["overheads"])


def sustain_order(run_job: RunJob, order: Record, seconds: float, pace: float) -> list[Point]:
    job = {"task": "sustain", "models": [order], "seconds": seconds, "pace": pace}
    return [Point(*point) for point in run_job(job, seconds + pace)["points"]]


def result_of(job: Record, lines: Iterable[str], ending: Callable[[], str]) -> Record:
    """Reads a worker's lines to their end. `ending` says how it died, if it gave no answer."""
    answer: Record = {"model": "the models"}
    for line in lines:
        if line.startswith('{"') and line.endswith("}"):
            answer.update(json.loads(line))
    if "result" in answer:
        return answer["result"]
    if "refusal" in answer:
        raise EdgeoptError(answer["refusal"])
    if "failure" in answer:
        fed = any("feeds" in order for order in job["models"])
        advice = " (if it needs particular inputs, pass --data)" if fed else ""
        raise EdgeoptError(f"cannot run {answer['model']}: {answer['failure']}{advice}")
    raise EdgeoptError(
        f"the runtime crashed on {answer['model']} ({ending()}); "
        "the file may be damaged, or too large for the memory."
    )


def describe_ending(status: int, log: list[str]) -> str:
    how = f"signal {-status}" if status < 0 else f"exit code {status}"
    return how + "".join(f"; {brief(line)}" for line in log[-1:])
