"""What ssh and adb share: a machine behind a shell, with an engine for each kind of file."""

import random
import shlex
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.devices.base import Device, Model, Opened, Plan, Process, Sensors
from edgeopt.benchmarking.devices.engine import Engine
from edgeopt.benchmarking.devices.machine import Machine
from edgeopt.benchmarking.devices.remote_shell import RemoteShell
from edgeopt.benchmarking.protocol import Load, Point
from edgeopt.files import sha256
from edgeopt.runtimes.cross import Platform, platform_for, why_no_cross_compiler


class RemoteDevice(Device):
    """A route sets `shell` and calls `survey` as it connects."""

    shell: RemoteShell
    platform: Platform | None  # None: one that we cannot compile for

    def survey(self, architecture: str, facts: dict[str, Any]) -> None:
        self.machine = Machine(self.shell.read)
        self.platform = platform_for(architecture, self.machine.features)
        self._facts = {"cpu": self.machine.name or architecture, "architecture": architecture}
        self._facts |= facts
        self._sent: dict[str, str] = {}
        self._cores = self.machine.choose_cores(self.settings.cores, self.settings.threads)
        self.shell.run(self.pinned(["true"]))
        if self.shell.status:
            self._cores = None

    def why_no_c(self) -> str | None:
        if not self.platform:
            return f"C is built for Arm and x86-64 Linux, not for {self._facts['architecture']}"
        return why_no_cross_compiler()

    def c_target(self) -> str:
        return self.platform.tuning if self.platform else "generic"

    def pinned(self, command: Sequence[str]) -> str:
        """A command line that runs on the chosen cores."""
        mask = sum(1 << core for core in self._cores or [])
        return shlex.join([*(["taskset", f"{mask:x}"] if mask else []), *command])

    def send(self, source: Path | bytes, suffix: str = "") -> str:
        """Copies a file over, once, under a name of ours: users' names never reach the shell."""
        if isinstance(source, bytes):
            with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
                Path(scratch, "file").write_bytes(source)
                return self.send(Path(scratch, "file"), suffix)
        key = sha256(source) + suffix
        if key not in self._sent:
            name = f"file{len(self._sent)}{suffix}"
            self.put(source, name)
            self._sent[key] = name
        return self._sent[key]

    def put(self, source: Path, name: str) -> None:
        self.shell.put(source, name)

    @abstractmethod
    def engine_for(self, format: str) -> Engine:
        """The same object each time, and for all formats that one engine runs."""

    def load(self, models: Sequence[Model]) -> list[Opened]:
        self._members: dict[Engine, list[int]] = {}
        for index, model in enumerate(models):
            self._members.setdefault(self.engine_for(model.format), []).append(index)
        self._count = len(models)
        opened: dict[int, Opened] = {}
        for engine, members in self._members.items():
            opened |= zip(members, engine.load([models[index] for index in members]), strict=True)
        return [opened[index] for index in range(len(models))]

    def hardware(self) -> dict[str, Any]:
        return self._facts | self.machine.describe(self._cores)

    def run_process(self, plan: Plan) -> Process:
        loads: dict[int, list[Load]] = {}
        overheads: dict[str, list[float]] = {}
        turns = list(self._members.items())
        random.Random(plan.seed).shuffle(turns)
        for engine, members in turns:
            share = plan.seconds * len(members) / self._count
            done = engine.run_process(plan._replace(seconds=share))
            loads |= zip(members, done.loads, strict=True)
            overheads |= done.overheads
        return Process([loads[index] for index in range(self._count)], overheads)

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        engine, members = next(item for item in self._members.items() if index in item[1])
        return engine.sustain(members.index(index), seconds, pace)

    def sensors(self) -> Sensors:
        return self.machine.sensors()
