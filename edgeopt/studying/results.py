"""What `study` returns. `StudyResult.to_dict` is also the stored study.json."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from edgeopt.benchmarking.statistics import Comparison
from edgeopt.studying.budget import Budget, Cost

FORMAT_VERSION = 1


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

    def to_dict(self, metric: str) -> dict[str, Any]:
        record = asdict(self)
        cost, _ = record.pop("cost"), record.pop("fusing")
        fusing = {f"fusing_{key}": getattr(self.fusing, key, None) for key in Comparison._fields}
        costs = cost._asdict() if cost else dict.fromkeys(Cost._fields)
        return {**record, metric: None if self.failure else self.score, **costs, **fusing}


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
class StudyResult:
    """`recommended` is None if nothing fits the budget; `nearest` then misses it by least."""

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

    def to_dict(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, Entry):
                return value.to_dict(self.metric)
            if isinstance(value, Budget | Shipment):
                return {key: plain(each) for key, each in vars(value).items()}
            if isinstance(value, list):
                return [plain(each) for each in value]
            return str(value) if isinstance(value, Path) else value

        return {"format_version": FORMAT_VERSION} | {k: plain(v) for k, v in vars(self).items()}
