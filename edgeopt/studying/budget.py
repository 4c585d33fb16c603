"""What a model costs, and what it may cost."""

import math
import re
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any, NamedTuple

from edgeopt.errors import UsageError

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "ki": 1024, "mi": 1024**2}


class Cost(NamedTuple):
    """Of one fused file. Only C has a known RAM need; other formats' flash is the file's size."""

    latency_us: float
    flash_bytes: int
    ram_bytes: int | None


@dataclass(frozen=True)
class Budget:
    """The fields mirror those of `Cost`. None is no limit."""

    latency_us: float | None = None
    flash_bytes: int | None = None
    ram_bytes: int | None = None

    @classmethod
    def of(cls, us: Any, flash: Any, ram: Any) -> Budget:
        if us is not None and not (isinstance(us, Real) and 0 < float(us) < math.inf):
            raise UsageError(f"--budget-us must be a number above 0, not {us!r}.")
        limit = None if us is None else float(us)
        return cls(limit, _bytes("--budget-flash", flash), _bytes("--budget-ram", ram))

    def use(self, cost: Cost) -> float:
        """The largest share of a limit that `cost` takes: above 1, it does not fit."""
        pairs = zip(cost, astuple(self), strict=True)
        return max((spent / limit for spent, limit in pairs if limit), default=0.0)


def _bytes(option: str, value: Any) -> int | None:
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([km]i?)?b?", str(value).strip().lower())
    size = round(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if not size:
        raise UsageError(f"{option} must be a size such as 65536, 64kB or 64KiB, not {value!r}.")
    return size
