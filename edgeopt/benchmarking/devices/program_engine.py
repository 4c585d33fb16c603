"""C exports on another machine, each as a static program that needs nothing there.

The program only times the loops that it is asked for, so the protocol runs here, unchanged.
"""

from collections.abc import Sequence
from functools import partial

from edgeopt.benchmarking.devices.base import Model, Opened, Plan, Process
from edgeopt.benchmarking.devices.jobs import describe_ending
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.devices.remote_shell import RemoteShell
from edgeopt.benchmarking.outputs import split_outputs
from edgeopt.benchmarking.protocol import CHECKED_CALLS, Point, run_rounds, sustain
from edgeopt.errors import EdgeoptError
from edgeopt.progress import progress_bar
from edgeopt.runtimes.cross import compiler_version, static_program
from edgeopt.runtimes.timer import NativeTimer


class ProgramEngine:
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
        rows = b"".join(
            array.tobytes() for call in zip(*model.feeds, strict=True) for array in call
        )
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


class _ProgramTimer(NativeTimer):
    def __init__(self, label: str, shell: RemoteShell) -> None:
        self._label, self._shell, self._gap = label, shell, 0.0
        self._answer()  # it is ready, and the shell has stopped reading

    def pause(self, seconds: float) -> None:
        self._gap = seconds

    def _loops(self, loops: int, calls: int) -> list[float]:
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
