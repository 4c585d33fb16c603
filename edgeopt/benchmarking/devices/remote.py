"""What ssh and adb share: a machine behind a shell, with an engine for each kind of file."""

import random
import shlex
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.devices.base import Device, Engine, Model, Opened, Plan, Process, Sensors
from edgeopt.benchmarking.devices.local import describe_ending
from edgeopt.benchmarking.devices.machine import Machine
from edgeopt.benchmarking.devices.shell import RemoteShell
from edgeopt.benchmarking.preparing import split_outputs
from edgeopt.benchmarking.protocol import CHECKED_CALLS, Load, Point, run_rounds, sustain
from edgeopt.errors import EdgeoptError
from edgeopt.files import sha256
from edgeopt.progress import progress_bar
from edgeopt.runtimes.base import Timer
from edgeopt.runtimes.compiled import static_program
from edgeopt.runtimes.compiler import (
    Platform,
    compiler_version,
    platform_for,
    why_no_cross_compiler,
)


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

    @property
    @abstractmethod
    def _runtimes(self) -> Engine:
        """The one engine for every format but C."""

    def load(self, models: Sequence[Model]) -> list[Opened]:
        self._members: dict[Engine, list[int]] = {}
        programs = ProgramEngine(self)
        for index, model in enumerate(models):
            engine = programs if model.format == "c" else self._runtimes
            self._members.setdefault(engine, []).append(index)
        self._count, self._formats_run = len(models), {model.format for model in models}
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


class ProgramEngine(Engine):
    """C exports as static programs. Each only times the loops that the protocol, here, asks for."""

    def __init__(self, device: RemoteDevice) -> None:
        self._device, self._shell = device, device.shell
        self._programs: list[tuple[str, str, str]] = []  # label, program, inputs
        self._running: _ProgramTimer | None = None

    def load(self, models: Sequence[Model]) -> list[Opened]:
        opened, shown = [], self._device.settings.progress
        with progress_bar("Cross-compiling", len(models), enabled=shown) as advance:
            advance(0, "slow the first time")
            for model in models:
                opened.append(self._load(model))
                advance(1, "")
        return opened

    def _load(self, model: Model) -> Opened:
        device, expected = self._device, model.on_host.outputs
        assert device.platform and expected
        content = static_program(model.path, device.platform)
        rows = b"".join(each.tobytes() for call in zip(*model.feeds, strict=True) for each in call)
        program, inputs = device.send(content), device.send(rows)
        self._programs.append((model.label, program, inputs))
        self._shell.check(f"chmod +x {program}", "make a program executable")
        self._shell.launch(f"./{program} {inputs} outputs {CHECKED_CALLS} </dev/null")
        list(self._shell.lines())
        if self._shell.status:
            raise _crash(model.label, self._shell)
        return model.on_host._replace(
            version=f"{compiler_version()} for {device.platform.triple}",
            outputs=split_outputs(self._shell.get("outputs"), expected, model.label),
            size_bytes=len(content),
        )

    def run_process(self, plan: Plan) -> Process:
        loaders = [partial(self._start, index) for index in range(len(self._programs))]
        loads = run_rounds(loaders, plan.seconds, plan.seed, pace=plan.pace)
        self._stop()
        return Process(loads, {})

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        points = sustain(self._start(index)[0], seconds, pace)
        self._stop()
        return points

    def _start(self, index: int) -> tuple[_ProgramTimer, float]:
        self._stop()
        label, program, inputs = self._programs[index]
        # A copy of its own, so that every load puts the weights in fresh memory.
        self._shell.check(f"rm -f copy && cp {program} copy", "copy a program")
        self._shell.launch(self._device.pinned(["./copy", inputs]))
        self._running = _ProgramTimer(label, self._shell)
        return self._running, 0.0  # the weights are part of the program: there is nothing to load

    def _stop(self) -> None:
        if self._running:
            self._running = None
            self._shell.send("# stop")
            list(self._shell.lines())


class _ProgramTimer(Timer):
    def __init__(self, label: str, shell: RemoteShell) -> None:
        self._label, self._shell, self._gap = label, shell, 0.0
        self._answer()  # it is ready, and the shell has stopped reading

    def pause(self, seconds: float) -> None:
        self._gap = seconds  # the program waits, so that the way there is not added to the gap

    def loops(self, loops: int, calls: int) -> list[float]:
        # A comment to the shell, should the program have died.
        self._shell.send(f"# {loops} {calls} {self._gap}")
        seconds, self._gap = self._answer(), 0.0
        return seconds

    def _answer(self) -> list[float]:
        for line in self._shell.lines(self._gap):
            if line.startswith("seconds"):
                return [float(word) for word in line.split()[1:]]
        raise _crash(self._label, self._shell)


def _crash(label: str, shell: RemoteShell) -> EdgeoptError:
    log = [line for line in shell.last_words if not line.startswith("seconds")]
    return EdgeoptError(
        f"{label} did not run on {shell.name} ({describe_ending(shell.status, log)}); check that "
        "it fits in the memory, and that programs may run from $TMPDIR there."
    )
