"""TFLite and ONNX files on a board, under the same worker that times them on this computer."""

import json
import shlex
import tempfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from edgeopt.benchmarking.devices import jobs
from edgeopt.benchmarking.devices.base import Model, Opened, Plan, Process
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.protocol import Point
from edgeopt.errors import brief

# pyproject.toml has ruff hold these to Python 3.9.
_MODULES = (
    *("__init__.py", "errors.py"),
    *(f"runtimes/{name}.py" for name in ("__init__", "base", "ops", "timer")),
    *(f"runtimes/{name}.py" for name in ("litert", "litert_ops", "ort")),
    *("benchmarking/__init__.py", "benchmarking/protocol.py", "benchmarking/worker.py"),
)
# The host has told each file's kind already, so the board needs no code for that.
_OPENERS = {
    "tflite": "edgeopt.runtimes.litert:LiteRTRunner",
    "onnx": "edgeopt.runtimes.ort:OrtRunner",
}
_PACKAGES = {"tflite": "ai-edge-litert or tflite-runtime", "onnx": "onnxruntime"}


def worker_archive() -> bytes:
    """The worker and what it imports, as a zip file that Python runs."""
    root, content = Path(__file__).parents[2], BytesIO()
    with ZipFile(content, "w", strict_timestamps=False) as archive:
        archive.writestr("__main__.py", "from edgeopt.benchmarking.worker import main\nmain()\n")
        for module in _MODULES:
            archive.write(root / module, f"edgeopt/{module}")
    return content.getvalue()


class WorkerEngine:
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
            reason = (
                f"{self._name} there failed ({cause}); install Python 3.9+ with NumPy, {way_out}"
            )
            return dict.fromkeys(_PACKAGES, reason)
        self.versions = answers[0]["result"]["versions"]
        return {
            format: cause
            and f'{self._name} there says "{cause}"; install {_PACKAGES[format]}, {way_out}'
            for format, cause in answers[0]["result"]["missing"].items()
        }

    def load(self, models: Sequence[Model]) -> list[Opened]:
        self._orders = [
            jobs.order_for(model, "")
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
            opened.append(jobs.opened_from(facts))
            if "optimised" in order:
                opened[-1] = self._with_ops(opened[-1], model, order["optimised"])
        return opened

    def _with_ops(self, opened: Opened, model: Model, optimised: str) -> Opened:
        """A board lacks the `onnx` package, so the graph that its runtime made is read here."""
        from edgeopt.runtimes import ort_ops

        with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
            copy = Path(scratch, optimised)
            copy.write_bytes(self._shell.get(optimised))
            marked = bool(model.options.get("keep_bn"))
            return opened._replace(executed=ort_ops.executed(model.path, copy, marked))

    def run_process(self, plan: Plan) -> Process:
        return jobs.time_orders(self._run_job, self._orders, plan)

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        return jobs.sustain_order(self._run_job, self._orders[index], seconds, pace)

    def _run_job(self, job: jobs.Record, silence: float) -> jobs.Record:
        shell, job = self._shell, {"threads": self._device.settings.threads, **job}
        name = self._device.send(json.dumps(job).encode())
        shell.launch(f"{self._device.pinned(self._command)} <{name}")

        def ending() -> str:
            log = [line for line in shell.last_words if not line.startswith('{"')]
            return jobs.describe_ending(shell.status, log)

        return jobs.result_of(job, shell.lines(silence), ending)
