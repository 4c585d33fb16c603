"""An Android device, reached by the `adb` client."""

import os
import re
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from edgeopt.benchmarking.devices.base import Sensors
from edgeopt.benchmarking.devices.benchmark_tool import ToolEngine, find_tool, why_no_tool
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.devices.shell import RemoteShell
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.compiler import run_program

HOT_BATTERY_CELSIUS = 40
SLOWEST_PUSH = 200_000  # bytes a second
_ARCHITECTURES = {"arm64-v8a": "aarch64", "armeabi-v7a": "armv7l"}
_PROPERTIES = (
    *("ro.product.cpu.abi", "ro.product.manufacturer", "ro.product.model", "ro.soc.model"),
    *("ro.board.platform", "ro.build.version.release", "ro.kernel.qemu"),
)
_STATES = {
    "unauthorized": "is not authorised; unlock it and allow USB debugging",
    "offline": "is offline; plug it in again",
    "no permissions": "is closed to this user; add a udev rule for it, or join the plugdev group",
}


def _adb(*arguments: str, timeout: float) -> subprocess.CompletedProcess[str]:
    if not shutil.which("adb"):
        raise EdgeoptError(
            "adb was not found; install Android's platform tools, or use --device browser."
        )
    try:
        return run_program(["adb", *arguments], timeout=timeout)
    except subprocess.TimeoutExpired:
        raise EdgeoptError(
            f"adb gave no answer for {timeout:.0f} s; check the cable, or raise --timeout."
        ) from None


def attached(timeout: float) -> dict[str, str]:
    """Each device's state, by serial."""
    done = _adb("devices", timeout=timeout)
    if done.returncode:
        raise EdgeoptError(f"`adb devices` failed ({brief(done.stderr)}); restart adb.")
    return dict(re.findall(r"^(.+)\t(no permissions|\w+)", done.stdout, re.MULTILINE))


def _choose(serial: str, states: dict[str, str]) -> str:
    if not states:
        raise EdgeoptError("no Android device is attached; plug one in and turn on USB debugging.")
    if serial not in states and (serial or len(states) > 1):
        problem = f"no device is {serial!r}" if serial else f"{len(states)} devices are attached"
        choices = " or ".join(f"adb:{each}" for each in states)
        raise EdgeoptError(f"{problem}; choose with --device {choices}.")
    serial = serial or next(iter(states))
    if (state := states[serial]) != "device":
        problem = _STATES.get(state, f"is in state '{state}'; start Android on it")
        raise EdgeoptError(f"adb:{serial} {problem}.")
    return serial


class AdbDevice(RemoteDevice):
    options = ("cores", "pace", "sustain", "tool", "download_tool", "gpu")

    def connect(self) -> None:
        wanted = self.settings.device.partition(":")[2] or os.environ.get("ANDROID_SERIAL", "")
        self._serial = serial = _choose(wanted, attached(self.settings.timeout))
        self._command = ["adb", "-s", serial, "shell", "-T", "sh"]
        advice = "check the cable, and that it has Android 7 or later"
        self.shell = RemoteShell(f"adb:{serial}", self._command, self.settings.timeout, advice)
        self.shell.enter_scratch("/data/local/tmp")
        script = "; ".join(f'echo "=$(getprop {name})"' for name in _PROPERTIES)
        values = [line[1:] for line in self.shell.run(script) if line.startswith("=")]
        abi, maker, model, chip, platform, release, emulated = values
        self._architecture, self._emulated = _ARCHITECTURES.get(abi, abi), emulated == "1"
        name, chip = f"{maker} {model}".strip(), chip or platform
        facts = {"cpu": f"{name} ({chip})" if chip else name, "model": name, "chip": chip or None}
        self.survey(self._architecture, facts | {"serial": serial, "system": f"Android {release}"})

    def close(self) -> None:
        if hasattr(self, "shell"):
            self.shell.close(self._command)

    def put(self, source: Path, name: str) -> None:
        timeout = self.settings.timeout + source.stat().st_size / SLOWEST_PUSH
        paths = str(source.resolve()), f"{self.shell.folder}/{name}"
        done = _adb("-s", self._serial, "push", *paths, timeout=timeout)
        if done.returncode:
            lines = f"{done.stdout}\n{done.stderr}".splitlines()
            cause = next((line for line in lines if "error" in line), done.stderr)
            raise self.shell.failure("take the files", cause.rpartition("': ")[2])

    def formats(self) -> dict[str, str | None]:
        return {
            "tflite": why_no_tool(self.settings, self._architecture),
            "onnx": "ONNX Runtime has no prebuilt tool for adb; use --device browser",
            "c": self.why_no_c(),
        }

    @cached_property
    def _runtimes(self) -> ToolEngine:
        return ToolEngine(self, find_tool(self.settings, self._architecture))

    def sensors(self) -> Sensors:
        """Most phones hide their thermal zones from the shell, so Android is asked too."""
        sensors = super().sensors()
        report = "\n".join(self.shell.run("dumpsys battery; dumpsys thermalservice"))
        tenths = re.search(r"^\s*temperature: (\d+)", report, re.MULTILINE)
        battery = int(tenths[1]) / 10 if tenths else None
        throttling = bool(re.search(r"^Thermal Status: [1-9]", report, re.MULTILINE))
        hot = sensors.hot or throttling or (battery or 0) >= HOT_BATTERY_CELSIUS
        return sensors._replace(celsius=sensors.celsius or battery, hot=hot)

    def notes(self) -> list[str]:
        notes = []
        if self._emulated:
            notes.append("This is an emulator: its times say nothing about a phone.")
        if "tflite" in self._formats_run:
            notes.append(
                "benchmark_model runs TFLite files on one fixed input, and of the slow calls "
                "gives only the p95."
            )
        if self.settings.gpu and "c" in self._formats_run:
            notes.append("C runs on the CPU, whatever --gpu says.")
        return notes
