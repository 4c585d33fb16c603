"""This computer as a device, and the host's side of `benchmarking.worker`, wherever that runs."""

import json
import os
import platform
import sys
from abc import abstractmethod
from base64 import b64decode
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices.base import Device, Engine, Model, Opened, Plan, Process, Sensors
from edgeopt.benchmarking.devices.machine import Machine
from edgeopt.benchmarking.devices.shell import Channel
from edgeopt.benchmarking.protocol import PACED_CALLS, Load, Point
from edgeopt.benchmarking.results import Settings
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Executed
from edgeopt.runtimes.compiler import run_program, why_no_compiler

Message = dict[str, Any]


class WorkerJobs(Engine):
    """Times the models of `_orders`, each job in a fresh worker."""

    _orders: list[Message]

    @abstractmethod
    def _run_job(self, job: Message, silence: float) -> Message:
        """A job may rightly be silent for so many seconds."""

    def run_process(self, plan: Plan) -> Process:
        job = {"task": "time", "models": self._orders, **plan._asdict()}
        answer = self._run_job(job, PACED_CALLS * plan.pace)
        loads = [[Load(*record) for record in records] for records in answer["loads"]]
        return Process(loads, answer["overheads"])

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        job = {"task": "sustain", "models": [self._orders[index]], "seconds": seconds, "pace": pace}
        return [Point(*point) for point in self._run_job(job, seconds + pace)["points"]]


def order_for(model: Model, runtime: str) -> Message:
    """A model's entry in a job."""
    return {
        "label": model.label,
        "path": str(model.path),
        "opener": model.opener,
        "options": model.options,
        "runtime": runtime,
        "feeds": str(model.feeds_file),
    }


def opened_from(facts: Message) -> Opened:
    calls = facts.get("outputs")
    return Opened(
        runtime=facts["runtime"],
        version=facts["version"],
        outputs=calls and [[np.load(BytesIO(b64decode(text))) for text in call] for call in calls],
        executed=facts["executed"] and Executed(*facts["executed"]),
        native=facts["native"],
    )


def result_of(job: Message, lines: Iterable[str], ending: Callable[[], str]) -> Message:
    """Reads a worker's lines to their end. `ending` says how it died, if it gave no answer."""
    answer: Message = {"model": "the models"}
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


def run_locally(job: Message, settings: Settings, silence: float = 0.0) -> Message:
    command = [sys.executable, "-P", "-m", "edgeopt.benchmarking.worker"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),  # where the caller's openers live
        "OPENBLAS_NUM_THREADS": "1",  # or importing NumPy starts threads that spin
    }
    with closing(Channel(command, "the runtime", environment)) as worker:
        worker.send(json.dumps({"threads": settings.threads, **job}).encode() + b"\n")
        lines = worker.lines(settings.timeout + silence)
        return result_of(job, lines, lambda: describe_ending(*worker.close(grace=5)))


class LocalDevice(WorkerJobs, Device):
    options = ("cores", "pace", "sustain")

    def connect(self) -> None:
        self._machine = Machine(_read)
        self._cores = self._machine.choose_cores(self.settings.cores, self.settings.threads)
        try:  # asking for what we have changes nothing, but fails where pinning is forbidden
            os.sched_setaffinity(0, os.sched_getaffinity(0))
        except AttributeError, OSError:
            self._cores = None

    def formats(self) -> dict[str, str | None]:
        return {"tflite": None, "onnx": None, "c": why_no_compiler()}

    def c_target(self) -> str:
        return "host"

    def load(self, models: Sequence[Model]) -> list[Opened]:
        self._orders = [order_for(model, model.on_host.runtime) for model in models]
        return [model.on_host for model in models]

    def hardware(self) -> dict[str, Any]:
        return {
            "cpu": self._machine.name or _processor(),
            "architecture": platform.machine(),
            "system": f"{platform.system()} {platform.release()}",
            **self._machine.describe(self._cores),
            "logical_cores": os.cpu_count(),
        }

    def versions(self) -> dict[str, str]:
        return {"python": platform.python_version(), "numpy": np.__version__}

    def sensors(self) -> Sensors:
        return self._machine.sensors()._replace(hot=False)  # a laptop's usual heat is no fault

    def _run_job(self, job: Message, silence: float) -> Message:
        return run_locally({**job, "cores": self._cores}, self.settings, silence)


def _read(patterns: Sequence[str]) -> dict[str, str]:
    files = {}
    for pattern in patterns:
        for path in Path("/").glob(pattern.lstrip("/")):
            with suppress(OSError):
                files[str(path)] = path.read_bytes().decode(errors="replace")
    return files


def _processor() -> str:
    if sys.platform == "darwin":
        query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return run_program(query).stdout.strip()
    return platform.processor() or platform.machine()
