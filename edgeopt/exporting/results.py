"""What `export`, `fuse` and `inspect` return. `ExportResult.to_dict` is also the stored report."""

from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edgeopt.graph import PortScale, Shape, Tensor
from edgeopt.graph.listing import Layer
from edgeopt.passes.fold_affine import FoldResult
from edgeopt.quantization.gate import Quality
from edgeopt.serialisation import Record


@dataclass(frozen=True)
class Port:
    """For an integer port, `real = stored * scale + offset`, with lists where features differ.

    Where they do not, also `real = (stored - zero_point) * scale`.
    """

    name: str
    shape: Shape
    dtype: str
    scale: Any = None
    offset: Any = None
    zero_point: int | None = None

    @classmethod
    def of(cls, name: str, tensor: Tensor, scale: PortScale | None) -> Port:
        if not scale:
            return cls(name, tensor.shape, tensor.dtype)
        numbers = (a.item() if a.size == 1 else a.tolist() for a in (scale.scale, scale.offset))
        return cls(name, tensor.shape, scale.dtype, next(numbers), next(numbers), scale.zero_point)


@dataclass(frozen=True)
class Companion:
    """A file that goes with an export: a C header, or a self-test."""

    path: Path
    sha256: str


@dataclass(frozen=True)
class ExportedFile:
    """`verified` can be false only under `allow_unverified`."""

    format: str
    path: Path
    bytes: int
    sha256: str
    ops: dict[str, int]
    max_error: float
    allowance_used: float
    verified: bool
    notes: list[str]
    companions: list[Companion]
    quality: list[Quality]
    float_ops: list[str] | None
    memory: dict[str, int] | None

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(companion.path for companion in self.companions)]


@dataclass(frozen=True)
class ExportResult(Record):
    """`source` and its hash are None for a model in memory; `skipped` maps formats to reasons.

    `held_out` counts the `samples` that the model was not trained on, where that is known.
    """

    format_version = 1
    source: Path | None
    source_sha256: str | None
    weights_sha256: str | None
    fused: bool
    precision: str
    inputs: list[Port]
    outputs: list[Port]
    names: dict[str, Any] | None  # the features, target and classes of a model that we trained
    layers: list[FoldResult]
    carried: list[str]
    samples: int
    held_out: int | None
    seeded: bool
    files: list[ExportedFile]
    skipped: dict[str, str]
    report: Path
    checksums: dict[str, str] = field(default_factory=dict)  # of the files written, by name

    def __getitem__(self, format: str) -> ExportedFile:
        return {file.format: file for file in self.files}[format]

    def moved_to(self, folder: Path) -> ExportResult:
        def moved[File: (ExportedFile, Companion)](file: File) -> File:
            return replace(file, path=folder / file.path.name)

        files = [replace(moved(f), companions=[*map(moved, f.companions)]) for f in self.files]
        return replace(self, files=files, report=folder / self.report.name)

    def _json_fields(self) -> dict[str, Any]:
        return {"edgeopt": version("edgeopt"), **vars(self)}


@dataclass(frozen=True)
class FuseResult:
    """`model` is of the source's kind: a Keras model or an ONNX `ModelProto`."""

    model: Any
    layers: list[FoldResult]
    max_error: float
    verified: bool


@dataclass(frozen=True)
class Inspection(Record):
    """`multiply_adds` leaves out the layers for which it is not known. TFLite has no `folds`."""

    layers: list[Layer]
    parameters: int
    multiply_adds: int
    folds: list[FoldResult] | None
    carried: list[str]
