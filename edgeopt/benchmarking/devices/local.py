"""This computer as a device: each job runs in a fresh worker process."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices import jobs
from edgeopt.benchmarking.devices.base import Device, Model, Opened, Plan, Process, Sensors
from edgeopt.benchmarking.devices.channel import Channel
from edgeopt.benchmarking.devices.machine import Machine
from edgeopt.benchmarking.protocol import Point
from edgeopt.benchmarking.settings import Settings
from edgeopt.runtimes.compiler import why_no_compiler


def run_locally(job: jobs.Record, settings: Settings, silence: float = 0.0) -> jobs.Record:
    command = [sys.executable, "-P", "-m", "edgeopt.benchmarking.worker"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),  # where the caller's openers live
        "OPENBLAS_NUM_THREADS": "1",  # or importing NumPy starts threads that spin
    }
    with closing(Channel(command, "the runtime", environment)) as worker:
        worker.send(json.dumps({"threads": settings.threads, **job}).encode() + b"\n")
        lines = worker.lines(settings.timeout + silence)
        return jobs.result_of(job, lines, lambda: jobs.describe_ending(*worker.close(grace=5)))


class LocalDevice(Device):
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
        self._orders = [jobs.order_for(model, model.on_host.runtime) for model in models]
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

    def run_process(self, plan: Plan) -> Process:
        return jobs.time_orders(self._run_job, self._orders, plan)

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        return jobs.sustain_order(self._run_job, self._orders[index], seconds, pace)

    def sensors(self) -> Sensors:
        return self._machine.sensors()._replace(hot=False)  # a laptop's usual heat is no fault

    def _run_job(self, job: jobs.Record, silence: float) -> jobs.Record:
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
        return subprocess.run(query, capture_output=True, encoding="utf-8").stdout.strip()
    return platform.processor() or platform.machine()
