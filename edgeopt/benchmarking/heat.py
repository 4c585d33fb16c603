"""Watches a device's sensors through a run, and waits for a hot one to cool."""

from collections.abc import Callable, Iterator
from time import sleep
from typing import Any

from edgeopt.benchmarking.devices.base import Sensors

COOLING_SECONDS = 180
POLL_SECONDS = 3


class Watch:
    def __init__(self, read: Callable[[], Sensors], tell: Callable[[str], None]) -> None:
        self._read, self._tell = read, tell
        self._readings: list[Sensors] = []

    def cool_down(self) -> None:
        now = self._read()
        if now.hot:
            self._tell(f"The device is hot; waiting up to {COOLING_SECONDS} s for it to cool.")
        for _ in range(COOLING_SECONDS // POLL_SECONDS):
            if not now.hot:
                break
            sleep(POLL_SECONDS)
            now = self._read()
        self._readings.append(now)

    def record(self) -> None:
        self._readings.append(self._read())

    def facts(self) -> dict[str, Any]:
        known = [each.celsius for each in self._readings if each.celsius is not None]
        return {
            "celsius_start": known[0] if known else None,
            "celsius_peak": max(known, default=None),
            "under_voltage": any(each.under_voltage for each in self._readings),
        }

    def notes(self) -> Iterator[str]:
        if any(each.hot for each in self._readings):
            yield "The device was hot, and may have slowed itself down; let it cool and run again."
        if any(each.under_voltage for each in self._readings):
            yield "The device reported under-voltage, which slows it; use a stronger power supply."
