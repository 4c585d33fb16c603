"""A Linux board, reached by the system's `ssh` with the user's own configuration.

TFLite and ONNX files run there under the same worker that times them on this computer.
"""

import json
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from edgeopt.benchmarking.devices.base import Model, Opened, Sensors
from edgeopt.benchmarking.devices.local import (
    Message,
    WorkerJobs,
    describe_ending,
    opened_from,
    order_for,
    result_of,
)
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.devices.shell import RemoteShell
from edgeopt.errors import EdgeoptError, UsageError, brief
from edgeopt.runtimes.compiler import words_in

# Neither part may start like an option, or hold what a ProxyCommand's shell would act on.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?"
)
# ssh refuses to run a command on a host whose configuration names one.
_OWN_COMMAND = ("-o", "RemoteCommand=none")
# pyproject.toml has ruff hold these to Python 3.9.
_MODULES = (
    *("__init__.py", "errors.py"),
    *(f"runtimes/{name}.py" for name in ("__init__", "base", "litert", "ort")),
    *("benchmarking/__init__.py", "benchmarking/protocol.py", "benchmarking/worker.py"),
)
# The host has told each file's kind already, so the board needs no code for that.
_OPENERS = {
    "tflite": "edgeopt.runtimes.litert:LiteRTRunner",
    "onnx": "edgeopt.runtimes.ort:OrtRunner",
}
_PACKAGES = {"tflite": "ai-edge-litert or tflite-runtime", "onnx": "onnxruntime"}


def ssh_command(address: str, *options: str) -> list[str]:
    """$EDGEOPT_SSH replaces `ssh`, and may carry options."""
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise UsageError(f"{address!r} is not an address; write ssh://[USER@]HOST[:PORT].")
    program = words_in("EDGEOPT_SSH") or ["ssh"]
    if not shutil.which(program[0]):
        raise EdgeoptError(f"{program[0]} was not found; install the OpenSSH client.")
    user = ["-l", found["user"]] if found["user"] else []
    port = ["-p", found["port"]] if found["port"] else []
    host = found["host"] or found["ipv6"]
    return [*program, "-T", *_OWN_COMMAND, *options, *user, *port, "--", host, "sh"]


class SshDevice(RemoteDevice):
    options = ("cores", "pace", "sustain", "remote_python")

    def connect(self) -> None:
        address = self.settings.device
        advice = "check that it is on, and that plain `ssh` reaches it"
        shell = RemoteShell(address, ssh_command(address), self.settings.timeout, advice)
        self.shell = shell
        shell.enter_scratch("/tmp")
        architecture, system = shell.check("uname -m && uname -sr", "name its system")
        # Raspberry Pi OS runs a 32-bit system on a 64-bit kernel, and apps there are 32-bit.
        if architecture == "aarch64" and shell.run("getconf LONG_BIT") == ["32"]:
            architecture = "armv8l"
        board = shell.run(r"tr -d '\000' </proc/device-tree/model")
        facts = {"system": system} | ({"cpu": board[0]} if board and not shell.status else {})
        self.survey(architecture if system.startswith("Linux") else system, facts)

    def close(self) -> None:
        if hasattr(self, "shell"):
            self.shell.close(ssh_command(self.settings.device, "-o", "BatchMode=yes"))

    @cached_property
    def _runtimes(self) -> WorkerEngine:
        return WorkerEngine(self, self.settings.remote_python or "python3")

    @cached_property
    def _formats(self) -> dict[str, str | None]:
        return self._runtimes.formats() | {"c": self.why_no_c()}

    def formats(self) -> dict[str, str | None]:
        return self._formats

    def versions(self) -> dict[str, str]:
        return self._runtimes.versions

    def sensors(self) -> Sensors:
        sensors = super().sensors()
        # A Raspberry Pi's firmware: bit 0 is under-voltage, and bit 3 the temperature limit.
        found = re.search(r"throttled=(0x\w+)", "".join(self.shell.run("vcgencmd get_throttled")))
        bits = int(found[1], 16) if found else 0
        return sensors._replace(
            under_voltage=sensors.under_voltage or bool(bits & 1), hot=sensors.hot or bool(bits & 8)
        )


def worker_archive() -> bytes:
    """The worker and what it imports, as a zip file that Python runs."""
    root, content = Path(__file__).parents[2], BytesIO()
    with ZipFile(content, "w", strict_timestamps=False) as archive:
        archive.writestr("__main__.py", "from edgeopt.benchmarking.worker import main\nmain()\n")
        for module in _MODULES:
            archive.write(root / module, f"edgeopt/{module}")
    return content.getvalue()


class WorkerEngine(WorkerJobs):
    def __init__(self, device: RemoteDevice, python: str) -> None:
        self._device, self._shell = device, device.shell
        self._name = python
        if "/" in python and not python.startswith("/"):  # we are not in the home folder
            python = f"{device.shell.run('echo ~')[-1]}/{python.removeprefix('~/')}"
        # A runtime's own temporary files must go with ours.
        self._command = ["env", f"TMPDIR={self._shell.folder}", "OPENBLAS_NUM_THREADS=1", python]
        self._command.append(device.send(worker_archive(), ".zip"))
        self.versions: dict[str, str] = {}

    def formats(self) -> dict[str, str | None]:
        lines = self._shell.run(f"""echo '{{"task": "probe"}}' | {shlex.join(self._command)}""")
        way_out = "or name another Python with --remote-python"
        answers = [json.loads(line) for line in lines if line.startswith('{"result"')]
        if not answers:
            cause = brief("".join(lines[-1:]))
            reason = f"{self._name} there failed ({cause}); install Python 3.9+ with NumPy"
            return dict.fromkeys(_PACKAGES, f"{reason}, {way_out}")
        self.versions = answers[0]["result"]["versions"]
        return {
            format: cause
            and f'{self._name} there says "{cause}"; install {_PACKAGES[format]}, {way_out}'
            for format, cause in answers[0]["result"]["missing"].items()
        }

    def load(self, models: Sequence[Model]) -> list[Opened]:
        self._orders = [
            order_for(model, "")
            | {
                "path": self._device.send(model.path, f".{model.format}"),
                "opener": _OPENERS[model.format],
                "feeds": self._device.send(model.feeds_file, ".npz"),
            }
            | ({"optimised": f"optimised{at}.onnx"} if model.format == "onnx" else {})
            for at, model in enumerate(models)
        ]
        found = self._run_job({"task": "inspect", "models": self._orders}, 0)["models"]
        opened = []
        for model, order, facts in zip(models, self._orders, found, strict=True):
            order["runtime"] = facts["runtime"]
            opened.append(opened_from(facts))
            if "optimised" in order:
                opened[-1] = self._with_ops(opened[-1], model, order["optimised"])
        return opened

    def _with_ops(self, opened: Opened, model: Model, optimised: str) -> Opened:
        """A board lacks the `onnx` package, so the graph that its runtime made is read here."""
        from edgeopt.runtimes.ort import read_executed

        with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
            copy = Path(scratch, optimised)
            copy.write_bytes(self._shell.get(optimised))
            marked = bool(model.options.get("keep_bn"))
            return opened._replace(executed=read_executed(model.path, copy, marked))

    def _run_job(self, job: Message, silence: float) -> Message:
        shell, job = self._shell, {"threads": self._device.settings.threads, **job}
        name = self._device.send(json.dumps(job).encode())
        shell.launch(f"{self._device.pinned(self._command)} <{name}")

        def ending() -> str:
            log = [line for line in shell.last_words if not line.startswith('{"')]
            return describe_ending(shell.status, log)

        return result_of(job, shell.lines(silence), ending)
