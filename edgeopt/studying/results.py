"""What a model costs and may cost, and what `study` returns and stores as study.json."""

import math
import re
from dataclasses import astuple, dataclass, field
from numbers import Real
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from edgeopt.benchmarking.statistics import Comparison
from edgeopt.errors import UsageError
from edgeopt.serialisation import Record, flattened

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


@dataclass(frozen=True)
class Entry:
    """One candidate. Scores are accuracies or, for a regression, root mean squared errors.

    One that diverged in any fold, or could not be exported, has a `failure` and nothing else.
    """

    name: str
    activation: str
    bn: str
    hidden: str
    failure: str | None = None
    fold_scores: list[float] = field(default_factory=list)
    train_losses: list[float] = field(default_factory=list)  # by epoch, as means over the folds
    validation_losses: list[float] = field(default_factory=list)
    cost: Cost | None = None
    unfused_us: float | None = None
    fusing: Comparison | None = None  # the fused time over the unfused
    within_budget: bool = False
    pareto: bool = False
    p_value: float | None = None  # for being worse than the best scorer within the budget
    tied: bool = False  # cannot be told apart from that one

    @property
    def score(self) -> float:
        return fmean(self.fold_scores)

    @property
    def deviation(self) -> float:
        return stdev(self.fold_scores)

    @property
    def latency_us(self) -> float:
        assert self.cost
        return self.cost.latency_us

    def flat(self, metric: str) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key not in ("cost", "fusing")}
        own[metric] = None if self.failure else self.score
        return own | flattened(self.cost, Cost) | flattened(self.fusing, Comparison, "fusing_")


@dataclass(frozen=True)
class Shipment:
    """The recommended recipe, trained again as `edgeopt train` would, and its verified exports."""

    model: Path
    recipe: Path
    exports: list[Path]
    report: Path
    validation_score: float
    test_score: float | None


@dataclass(frozen=True)
class StudyResult(Record):
    """`recommended` is None if nothing fits the budget; `nearest` then misses it by least."""

    format_version = 1
    data: str
    metric: str  # "accuracy" or "rmse"
    rows: int
    folds: int
    split: str  # what each fold holds out
    training: str  # the settings that all candidates share, in words
    budget: Budget
    format: str  # of every latency and size
    device: str
    conditions: str
    candidates: list[Entry]
    recommended: Entry | None
    nearest: Entry | None
    reason: str
    shipment: Shipment | None
    trials_run: int
    trials_reused: int
    notes: list[str]
    page: Path | None = None
    checksums: dict[str, str] = field(default_factory=dict)  # of the files written, by name

    def _json_fields(self) -> dict[str, Any]:
        flat = {
            k: v.flat(self.metric) if isinstance(v, Entry) else v for k, v in vars(self).items()
        }
        return flat | {"candidates": [entry.flat(self.metric) for entry in self.candidates]}
