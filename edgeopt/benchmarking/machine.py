"""The processor under test. Part of the worker: standard library only."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

_CPUS = Path("/sys/devices/system/cpu")


def choose_cores(count: int) -> list[int] | None:
    """The fastest cores that this process may use, or None where it cannot be pinned."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    # Among equals, the core that the scheduler gave us is the likeliest to be free.
    current = _read(Path("/proc/self/stat")).rpartition(")")[2].split()[36:37]

    def merit(core: int) -> tuple[int, int, bool]:
        folder = _CPUS / f"cpu{core}"
        capacity, clock = _read(folder / "cpu_capacity"), _read(folder / "cpufreq/cpuinfo_max_freq")
        return int(capacity or 0), int(clock or 0), [str(core)] == current

    cores = sorted(sorted(os.sched_getaffinity(0), key=merit)[-count:])
    try:
        pin(cores)
    except OSError:
        return None
    return cores


def pin(cores: list[int] | None) -> None:
    """Threads started later inherit the cores, so this comes before any model is loaded."""
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def describe(cores: list[int] | None) -> dict[str, Any]:
    governor = _read(_CPUS / f"cpu{cores[0] if cores else 0}/cpufreq/scaling_governor")
    return {
        "cpu": _cpu_name(),
        "architecture": platform.machine(),
        "logical_cores": os.cpu_count(),
        "pinned_cores": cores,
        "governor": governor or None,
        "system": f"{platform.system()} {platform.release()}",
    }


def _cpu_name() -> str:
    if sys.platform == "darwin":
        query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(query, capture_output=True, text=True).stdout.strip()
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        key, _, value = line.partition(":")
        if key.strip() in ("model name", "Model", "Hardware"):
            return value.strip()
    return platform.processor() or platform.machine()


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
