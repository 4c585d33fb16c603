"""TFLite files on Android, under Google's `benchmark_model`, which is downloaded only when asked.

A launch is one load: a mean and a p95.
"""

import os
import re
import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from urllib.request import urlopen

from edgeopt.benchmarking.devices.base import Engine, Model, Opened, Plan, Process
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.preparing import split_outputs
from edgeopt.benchmarking.protocol import PACED_CALLS, Load, Point, shuffled_rounds
from edgeopt.benchmarking.results import Settings
from edgeopt.errors import EdgeoptError, brief, explained
from edgeopt.files import atomic, sha256
from edgeopt.serialisation import first_field

DOWNLOADS = (
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/"
    "nightly/latest"
)
_BUILDS = {"aarch64": "android_aarch64_benchmark_model", "armv7l": "android_arm_benchmark_model"}
LAUNCH_SECONDS = 0.05  # of warm-up, and again of timing
SUSTAIN_LAUNCHES = 30
LEAST_US = 0.01  # its clock counts whole microseconds, so a short run's mean can be 0
_TIMINGS = re.compile(
    r"Inference timings in us: Init: (\S+), First inference: (\S+), "
    r"Warmup \(avg\): \S+, Inference \(avg\): (\S+)"
)
_DELEGATED = re.compile(
    r"Explicitly applied (\S+) delegate, and the model graph will be \w+ executed by the delegate"
    r"(?: w/ (\d+) delegate kernels)?"
)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgeopt")


def why_no_tool(settings: Settings, architecture: str) -> str | None:
    if settings.tool is not None:
        if not Path(settings.tool).is_file():
            raise EdgeoptError(f"--tool {settings.tool} is not a file; check the path.")
        return None
    if architecture not in _BUILDS:
        return f"Google has no benchmark_model for {architecture}; build one and give it as --tool"
    if settings.download_tool or (_cache() / _BUILDS[architecture]).is_file():
        return None
    return "TFLite needs Google's benchmark_model; add --download-tool, or give it as --tool PATH"


def find_tool(settings: Settings, architecture: str) -> Path:
    if settings.tool is not None:
        return Path(settings.tool)
    target = _cache() / _BUILDS[architecture]
    if not target.is_file():
        url = f"{DOWNLOADS}/{target.name}"
        settings.tell(f"Downloading {url} to {target}")
        with explained(f"cannot download {url}", "get it another way and give it as --tool"):
            with urlopen(url, timeout=settings.timeout) as response:
                content = response.read()
            if not content.startswith(b"\x7fELF"):
                raise OSError("what came is not a program")
        with atomic(target) as path:
            path.write_bytes(content)
    return target


class ToolEngine(Engine):
    def __init__(self, device: RemoteDevice, tool: Path) -> None:
        self._device, self._shell, self._tool = device, device.shell, tool
        self._commands: list[tuple[str, list[str]]] = []

    def load(self, models: Sequence[Model]) -> list[Opened]:
        tool = self._device.send(self._tool)
        self._shell.check(f"chmod +x {tool}", "make a program executable")
        self._commands = [(model.label, [f"./{tool}", *self._flags(model)]) for model in models]
        return [self._open(index, model) for index, model in enumerate(models)]

    def _flags(self, model: Model) -> list[str]:
        send, settings = self._device.send, self._device.settings
        if any(stack.ndim == 1 for stack in model.feeds):
            raise EdgeoptError(
                f"benchmark_model cannot be given the scalar input of {model.label}; "
                "use --device browser."
            )
        # The tool takes inputs by position, so the file's own names need no escaping.
        files = {f"input{at}": send(stack[0].tobytes()) for at, stack in enumerate(model.feeds)}
        shapes = (",".join(map(str, stack.shape[1:])) for stack in model.feeds)
        return [
            f"--graph={send(model.path, '.tflite')}",
            f"--num_threads={settings.threads}",
            "--use_gpu=true" if settings.gpu else "--use_xnnpack=true",
            f"--input_layer={','.join(files)}",
            f"--input_layer_shape={':'.join(shapes)}",
            f"--input_layer_value_files={','.join(f'{k}:{name}' for k, name in files.items())}",
        ]

    def _open(self, index: int, model: Model) -> Opened:
        self._shell.run("rm -f outputs")
        _, log = self._launch(index, 0, 0, "--output_filepath=outputs")
        gpu, delegated = self._device.settings.gpu, _DELEGATED.search(log)
        if gpu and not (delegated and "GPU" in delegated[1]):
            raise EdgeoptError(
                f"the GPU delegate took no part of {model.label} on {self._shell.name}; "
                "drop --gpu to time it on the CPU."
            )
        delegation = "none"
        if delegated:
            extent = f"in part, as {delegated[2]} partitions" if delegated[2] else "all ops"
            delegation = f"{delegated[1]}, {extent}"
        outputs = None
        self._shell.run("test -s outputs")  # older builds do not know the flag
        if not self._shell.status and model.on_host.outputs:
            content = self._shell.get("outputs")
            outputs = split_outputs(content, model.on_host.outputs[:1], model.label)
        version = f"benchmark_model {sha256(self._tool)[:8]}"
        runtime = "LiteRT GPU" if gpu else "LiteRT"
        return Opened(runtime, version, outputs, native=True, delegation=delegation)

    def run_process(self, plan: Plan) -> Process:
        def launch(index: int) -> Load:
            self._shell.run(": >result")  # which stays empty if the build does not know the flag
            load, _ = self._launch(index, LAUNCH_SECONDS, plan.pace, "--result_file_path=result")
            # BenchmarkResult.latency_metrics.p95_ms, a float
            bits = first_field(self._shell.get("result"), 2, 7)
            p95 = 1e-3 * struct.unpack("<f", bits.to_bytes(4, "little"))[0] if bits else None
            return load._replace(p95=p95)

        launches = [partial(launch, index) for index in range(len(self._commands))]
        return Process(shuffled_rounds(launches, plan.seconds, plan.seed), {})

    def sustain(self, index: int, seconds: float, pace: float) -> list[Point]:
        points, start, at = [], perf_counter(), 0.0
        while at < seconds:
            load, _ = self._launch(index, seconds / SUSTAIN_LAUNCHES, pace)
            at = perf_counter() - start
            points.append(Point(at, load.loop_means[0]))
        return points

    def _launch(self, index: int, seconds: float, pace: float, *more: str) -> tuple[Load, str]:
        label, command = self._commands[index]
        runs = PACED_CALLS if pace else 2
        flags = [f"--num_runs={runs}", f"--min_secs={seconds:f}", "--warmup_runs=1"]
        flags += [f"--warmup_min_secs={min(seconds, LAUNCH_SECONDS):f}", *more]
        flags += [f"--run_delay={pace:f}"] if pace else []
        self._shell.launch(f"{self._device.pinned([*command, *flags])} </dev/null")
        lines = list(self._shell.lines(seconds + runs * pace))
        log = "\n".join(lines)
        found = _TIMINGS.search(log)
        if self._shell.status or not found:
            cause = next((line for line in lines if "ERROR" in line), "".join(lines[-1:]))
            if self._device.settings.gpu and re.search("GpuDelegate|apply GPU delegate", log):
                raise EdgeoptError(
                    f"the GPU delegate rejects {label} ({brief(cause)}); drop --gpu to time it on "
                    "the CPU."
                )
            raise EdgeoptError(
                f"benchmark_model failed on {label} (exit code {self._shell.status}; "
                f"{brief(cause)}); check that it is the build for this device."
            )
        load, first_call, mean = (1e-6 * max(float(us), LEAST_US) for us in found.groups())
        return Load(load, first_call, True, [mean], []), log
