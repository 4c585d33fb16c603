"""What `diagnose` returns. A number that overflowed is NaN or infinite here, and null in JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeopt.serialisation import Record


@dataclass(frozen=True)
class LayerHealth:
    """A layer with weights, together with the BN and the activation that it feeds."""

    name: str
    activation: str | None
    units: int
    mean: float
    deviation: float
    gradient_norm: float | None  # of the loss by the layer's weights; None if it has none to train
    signal_norm: float | None  # of the loss by the layer's output: what backpropagation carries
    dead: float | None  # share of units that pass no gradient for any sample
    saturated: float | None  # share of values on a flat end of the activation


@dataclass(frozen=True)
class Snapshot:
    """The network at one moment, on one batch."""

    loss: float
    guessing_loss: float  # of the best constant answer
    gradient_norm: float
    layers: list[LayerHealth]


@dataclass(frozen=True)
class Jacobian:
    """For each rank, the median over samples of the input-output Jacobian's singular value."""

    singular_values: list[float]
    rank: int  # how many of them are more than rounding error
    spread: float  # the largest over the smallest of those
    samples: int


@dataclass(frozen=True)
class Curvature:
    top_eigenvalue: float
    max_stable_lr: float | None  # of plain gradient descent; None if nothing curves upwards


@dataclass(frozen=True)
class WeightCheck:
    name: str
    relative_error: float
    verdict: str  # "right", "wrong" or "undecided"


@dataclass(frozen=True)
class GradientCheck:
    """`suspects` are the layers in which the last wrong gradient can have arisen."""

    passed: bool
    weights: list[WeightCheck]
    suspects: list[str]


@dataclass(frozen=True)
class Generalisation:
    """An error is the share of wrong classes, or the squared error over the targets' variance."""

    train_error: float
    held_out_error: float
    gap_standard_error: float
    train_rows: int
    held_out_rows: int
    measure: str


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    advice: str


@dataclass(frozen=True)
class Diagnosis(Record):
    """`state` is the network as given or, for a recipe, as trained; `start` is it untrained."""

    format_version = 1
    model: str
    data: str | None
    samples: int
    findings: list[Finding]
    state: Snapshot
    start: Snapshot | None
    jacobian: Jacobian | None
    hessian: Curvature | None
    generalisation: Generalisation | None
    gradcheck: GradientCheck | None
    train_losses: list[float]
    validation_losses: list[float]
    notes: list[str]
    files: list[Path] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # of the files written, by name

    @property
    def healthy(self) -> bool:
        return not self.findings

    @property
    def verdicts(self) -> list[str]:
        return [finding.kind for finding in self.findings] or ["healthy"]

    @property
    def layers(self) -> list[LayerHealth]:
        return self.state.layers

    def _json_fields(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key != "state"}
        return {"verdicts": self.verdicts, **own, **vars(self.state)}
