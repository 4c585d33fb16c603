"""How and where a benchmark runs."""

import sys
from dataclasses import dataclass
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.data.dataset import Dataset
from edgeopt.errors import UsageError

MAX_THREADS = 1024
# Fields that only some routes obey. Each is None or False unless it was asked for.
DEVICE_OPTIONS = (
    *("cores", "pace", "sustain", "remote_python", "tool", "download_tool", "gpu"),
    *("host", "port", "runtime_dir"),
)


@dataclass(frozen=True)
class Settings:
    device: str = "local"
    threads: int = 1
    data: Any = None
    max_seconds: float | None = None
    progress: bool = False
    cores: str | None = None  # big, little, all, or numbers such as 4-7
    pace: float | None = None  # milliseconds
    sustain: float | None = None  # seconds
    timeout: float = 120.0  # seconds of silence after which a device counts as hung
    remote_python: str | None = None
    tool: str | PathLike[str] | None = None
    download_tool: bool = False
    gpu: bool = False
    host: str | None = None
    port: int | None = None
    runtime_dir: str | PathLike[str] | None = None
    target: str | None = None  # the column of `data` that is not an input

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads!r}.")
        for name in "max_seconds", "pace", "sustain", "timeout":
            value = getattr(self, name)
            if value is not None and not 0 < value < inf:
                raise UsageError(f"{name.replace('_', '-')} must be above 0, not {value!r}.")

    @property
    def inputs(self) -> str:
        if self.data is None:
            return "random"
        if isinstance(self.data, str):
            return self.data
        return self.data.name if isinstance(self.data, Dataset | Path) else "given"

    def tell(self, text: str) -> None:
        """A line for the person who is waiting."""
        if self.progress:
            print(text, file=sys.stderr, flush=True)
