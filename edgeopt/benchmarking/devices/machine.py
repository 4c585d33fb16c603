"""A Linux or Android machine's cores and sensors, as /proc and /sys tell them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from edgeopt.benchmarking.devices.base import Sensors
from edgeopt.errors import UsageError

# Patterns -> the text of each readable file that matches, by path.
Read = Callable[[Sequence[str]], dict[str, str]]

HOT_CELSIUS = 80  # where a Raspberry Pi starts to throttle
_CPUS = "/sys/devices/system/cpu"
_CORE_FILES = ("cpu_capacity", "cpufreq/cpuinfo_max_freq", "cpufreq/scaling_governor")
_ZONES = "/sys/class/thermal/thermal_zone*"
# A Snapdragon's `cpu-hw-trip` zones read a fixed limit, not a temperature.
_PROCESSOR_ZONE = re.compile("(?!.*trip).*(cpu|soc|pkg)", re.IGNORECASE)
_VOLTAGE_ALARMS = "/sys/class/hwmon/hwmon*/in0_lcrit_alarm"


class Machine:
    def __init__(self, read: Read) -> None:
        self._read = read
        self._files = read(
            [
                *("/proc/cpuinfo", "/proc/self/status", "/proc/self/stat", f"{_CPUS}/online"),
                *(f"{_CPUS}/cpu[0-9]*/{name}" for name in _CORE_FILES),
            ]
        )

    def _values(self, path: str, key: str) -> list[str]:
        pattern = rf"^(?:{key})[ \t]*:[ \t]*(.*\S)"
        return re.findall(pattern, self._files.get(path, ""), re.MULTILINE)

    def _of_core(self, core: int, name: str) -> str:
        return self._files.get(f"{_CPUS}/cpu{core}/{name}", "").strip()

    @property
    def name(self) -> str | None:
        keys = ("Model", "Hardware", "model name")
        return next((name for key in keys for name in self._values("/proc/cpuinfo", key)), None)

    @property
    def features(self) -> set[str]:
        """The instruction sets that every core has."""
        cores = [set(line.split()) for line in self._values("/proc/cpuinfo", "flags|Features")]
        return set.intersection(*cores) if cores else set()

    @property
    def clusters(self) -> list[list[int]]:
        """The cores that we may use, grouped by speed, the fastest first."""
        allowed = core_list("".join(self._values("/proc/self/status", "Cpus_allowed_list")))
        online = core_list(self._files.get(f"{_CPUS}/online", "").strip()) or allowed
        by_speed = defaultdict(list)
        for core in sorted(set(allowed) & set(online)):
            by_speed[tuple(int(self._of_core(core, f) or 0) for f in _CORE_FILES[:2])].append(core)
        return [by_speed[speed] for speed in sorted(by_speed, reverse=True)]

    def choose_cores(self, wanted: str | None, threads: int) -> list[int] | None:
        """The cores that `--cores` means, or None for no pinning."""
        clusters = self.clusters
        if wanted in (None, "big", "little"):
            # Among equals, the core that the scheduler gave us is the likeliest to be free.
            current = self._files.get("/proc/self/stat", "").rpartition(")")[2].split()[36:37]
            ranked = [
                core
                for cluster in (clusters[::-1] if wanted == "little" else clusters)
                for core in sorted(cluster, key=lambda core: [str(core)] != current)
            ]
            return sorted(ranked[:threads]) or None
        if wanted == "all":
            return None
        usable, cores = sorted(c for each in clusters for c in each), core_list(str(wanted))
        if not usable:
            raise UsageError("only Linux and Android can pin a process to cores; drop --cores.")
        if not cores or not set(cores) <= set(usable):
            raise UsageError(
                f"--cores takes big, little, all, or numbers such as 0,2-3 from {usable}; "
                f"not {wanted!r}."
            )
        return cores

    def describe(self, cores: list[int] | None) -> dict[str, Any]:
        return {
            "logical_cores": len(self._values("/proc/cpuinfo", "processor")) or None,
            "clusters": self.clusters,
            "pinned_cores": cores,
            "governor": self._of_core(cores[0] if cores else 0, _CORE_FILES[2]) or None,
        }

    def sensors(self) -> Sensors:
        files = self._read([f"{_ZONES}/type", f"{_ZONES}/temp", _VOLTAGE_ALARMS])
        readings = [
            int(text) / 1000
            for path, text in files.items()
            if path.endswith("/temp")
            and text.strip().isdigit()
            and _PROCESSOR_ZONE.match(files.get(path.removesuffix("temp") + "type", ""))
        ]
        celsius = max((value for value in readings if 1 < value < 150), default=None)
        alarm = any(path.endswith("alarm") and text.strip() == "1" for path, text in files.items())
        return Sensors(celsius, (celsius or 0) >= HOT_CELSIUS, alarm)


def core_list(text: str) -> list[int]:
    """`0,2-3` as numbers; none if it is not such a list."""
    spans = [re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part) for part in text.split(",")]
    if not all(spans):
        return []
    return sorted({c for s in spans if s for c in range(int(s[1]), int(s[2] or s[1]) + 1)})
