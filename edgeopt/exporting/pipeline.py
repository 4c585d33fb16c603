"""read -> Graph -> fold -> write -> verify against the source -> put in place."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from edgeopt.data.card import attach_card, card_of, matched
from edgeopt.data.loading import source_path
from edgeopt.errors import UnsupportedError, UsageError
from edgeopt.exporting.exports import Export, FloatExport, QuantizedExport, StockExport
from edgeopt.exporting.registry import (
    SOURCE_KINDS,
    TARGETS,
    KerasOptions,
    Shapes,
    format_of,
    open_source,
    target_for,
)
from edgeopt.exporting.results import (
    Companion,
    ExportedFile,
    ExportResult,
    FuseResult,
    Inspection,
    Port,
)
from edgeopt.exporting.targets import C_COMPANIONS, Settings, Target, carried_from
from edgeopt.exporting.verification import Verifier
from edgeopt.files import as_path, require_kind, sha256, staging
from edgeopt.graph import Graph, PortScale, Tensor, ops
from edgeopt.graph.listing import list_layers
from edgeopt.outputs import Outputs, read_record
from edgeopt.passes.fold_affine import FoldResult, fold_affine, keep_large_subtractions
from edgeopt.passes.propagate_layout import propagate_layout
from edgeopt.quantization.quantizer import Quantization

DEFAULT_FORMATS = ("tflite", "onnx")


def optimise(
    graph: Graph, *, fuse: bool = True, for_integers: bool = False
) -> tuple[Graph, list[FoldResult]]:
    """The graph that every format is written from."""
    graph = propagate_layout(keep_large_subtractions(graph))
    graph, folds = fold_affine(graph, keep_source=not fuse, for_integers=for_integers)
    # A folded BN may have stood between a pad and its convolution, or two reshapes.
    return propagate_layout(graph), folds


def export(
    model: Any,
    output: str | PathLike[str],
    *,
    formats: str | Sequence[str] | None = None,
    fuse: bool = True,
    data: Any = None,
    target_column: str | None = None,
    quantize: str | None = None,
    io: str = "float",
    max_drop: float = 1.0,
    keep_float: str | Sequence[str] = (),
    name: str | None = None,
    target: str = "host",
    self_test: bool = False,
    max_batch: int | None = None,
    input_shape: Shapes = None,
    allow_unverified: bool = False,
    force: bool = False,
    **reading: Unpack[KerasOptions],
) -> ExportResult:
    """Folds `model`, a path or a Keras or ONNX model, and writes verified files into `output`.

    Nothing is written unless every file agrees with the source, on `data` or on seeded inputs;
    or, with `quantize`, unless it loses at most `max_drop` points on rows not calibrated on.
    """
    card, path, folder = card_of(model), as_path(model), Path(output)
    settings = Settings(fuse, target, self_test, max_batch, "int8" if io == "float" else io, card)
    writers = {each: target_for(each, settings) for each in _format_names(formats)}
    if "c" not in writers and (self_test or max_batch or target != "host"):
        raise UsageError("--target, --self-test and --max-batch are for C; add --format c.")
    kept = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    asked = Quantization(quantize, io, max_drop, kept) if quantize else None
    if not asked and (io != "float" or kept):
        raise UsageError("--io and --keep-float go with --quantize.")
    for format, writer in writers.items():
        if quantize and quantize not in writer.precisions:
            raise UsageError(f"there is no {quantize} {format} format; change --format.")
    if quantize == "int8" and data is None:
        raise UsageError(
            "--quantize int8 needs --data: a few hundred real inputs, with labels or without, "
            "such as an .npy or .npz file."
        )
    stem = "_".join(filter(None, (_stem(model, name), None if fuse else "unfused", quantize)))
    outputs = export_outputs(folder, stem, [path, source_path(data)], force)
    outputs.check([stem + ending for writer in writers.values() for ending in writer.endings()])

    data = matched(data, card, target_column)
    source = open_source(model, input_shape, **reading)
    verifier = Verifier(source, data, allow_unverified)
    graph, folds = optimise(verifier.with_taps(), fuse=fuse, for_integers=quantize == "int8")
    files = []
    skipped: dict[str, str] = {}
    with staging(folder) as scratch, staging(scratch) as trials:
        exact = FloatExport(graph, verifier)
        route: Export = exact
        if asked and carried_from(graph) == "keras":
            route = StockExport(exact, asked, data, trials)
        elif asked:
            by_feature = all(writer.scales_each_feature for writer in writers.values())
            route = QuantizedExport(exact, asked, data, trials, by_feature)
        for format, writer in writers.items():
            draft = scratch / (stem + writer.suffix)
            try:
                files.append(_exported(format, writer, route, draft, folder))
            except UnsupportedError as reason:
                if formats is not None or len(skipped) == len(writers) - 1:
                    raise UnsupportedError(f"cannot write {format}: {reason}") from reason
                skipped[format] = str(reason)
        digest = sha256(path) if path else None
        result = ExportResult(
            source=path,
            source_sha256=digest,
            weights_sha256=_weights_digest(source.graph, digest),
            fused=fuse,
            precision=quantize or "float32",
            inputs=_ports(graph.inputs, route.scales),
            outputs=_ports(source.graph.outputs, route.scales),
            names=card.names() if card else None,
            layers=folds,
            carried=[str(node) for node in graph.carried()],
            samples=route.samples,
            held_out=route.held_out,
            seeded=data is None,
            files=files,
            skipped=skipped,
            report=folder / outputs.record,
        )
        record, names = result.to_dict(), [each.name for file in files for each in file.paths]
        same = _same_model(record, read_record(result.report))
        return replace(result, checksums=outputs.commit(scratch, names, record, keep=same))


def export_outputs(folder: Path, stem: str, inputs: Sequence[Path | None], force: bool) -> Outputs:
    endings = [*(f".{format}" for format in TARGETS), *C_COMPANIONS]
    return Outputs(folder, f"{stem}.report.json", [stem + each for each in endings], inputs, force)


def _weights_digest(graph: Graph, file_digest: str | None) -> str | None:
    """Covers weights in other files or in memory, and no size, which --input-shape may set.

    None if some weights cannot be told. Later releases compare it, so it holds only values.
    """
    if graph.carried() and not file_digest:
        return None
    digest = hashlib.sha256(str(file_digest).encode())
    for node in graph:
        values: Iterable[Any] = ()
        match op := node.op:
            case ops.Linear():
                values = op.weights.source, op.weights.output_scale, op.weights.bias
            case ops.Affine():
                values = op.scale, op.shift
            case ops.Activation():
                values = op.function.encode(), *op.arguments.values()
            case ops.Upsample():
                values = op.method.encode(), op.factors
        for each in values:
            digest.update(np.ascontiguousarray(each).data)
    return digest.hexdigest()


def _same_model(record: dict[str, Any], earlier: dict[str, Any]) -> bool:
    key = "weights_sha256" if "weights_sha256" in earlier else "source_sha256"
    return record[key] is not None and record[key] == earlier.get(key)


def fuse(
    model: Any,
    *,
    data: Any = None,
    input_shape: Shapes = None,
    allow_unverified: bool = False,
    **reading: Unpack[KerasOptions],
) -> FuseResult:
    """The folded, verified model in memory, of the same kind as `model`, which is not changed."""
    card = card_of(model)
    source = open_source(model, input_shape, **reading)
    verifier = Verifier(source, matched(data, card), allow_unverified)
    graph, folds = optimise(verifier.with_taps())
    target = target_for(format_of(model), Settings())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "fused" + target.suffix)
        verdict = FloatExport(graph, verifier).write(target, path)
        fused = target.model(path)
    if card:
        attach_card(fused, card)
    return FuseResult(fused, folds, verdict.max_error, not verdict.unverified_outputs)


def _format_names(formats: str | Sequence[str] | None) -> list[str]:
    names = formats.split(",") if isinstance(formats, str) else formats
    names = [name.strip().lower() for name in (DEFAULT_FORMATS if names is None else names)]
    if not names or set(names) - set(TARGETS):
        raise UsageError(f"--format takes any of {', '.join(TARGETS)}, not '{','.join(names)}'.")
    return names


def _stem(model: Any, name: str | None) -> str:
    if name is not None and Path(name).name != name:
        raise UsageError(f"the name '{name}' must not be a path.")
    if path := as_path(model):
        return name or (path.resolve().name if path.is_dir() else path.stem)
    return name or Path(getattr(model, "name", "")).name or "model"


def _ports(tensors: dict[str, Tensor], scales: Mapping[str, PortScale]) -> list[Port]:
    return [Port.of(name, tensor, scales.get(name)) for name, tensor in tensors.items()]


def _exported(format: str, target: Target, route: Export, path: Path, folder: Path) -> ExportedFile:
    verdict = route.write(target, path)
    notes = list(verdict.notes) + [
        f"Output '{name}' is unverified: it barely moves with the input, so a wrong file would "
        "agree too."
        for name in verdict.unverified_outputs
    ]
    return ExportedFile(
        format=format,
        path=folder / path.name,
        bytes=path.stat().st_size,
        sha256=sha256(path),
        ops=dict(Counter(target.operators(path)).most_common()),
        max_error=verdict.max_error,
        allowance_used=verdict.allowance_used,
        verified=not verdict.unverified_outputs,
        notes=notes,
        companions=[
            Companion(folder / each.name, sha256(each))
            for each in target.companions(path, route.known_answers)
        ],
        quality=list(verdict.quality),
        float_ops=verdict.float_ops,
        memory=target.memory(),
    )


def inspect(
    model: Any, *, input_shape: Shapes = None, **reading: Unpack[KerasOptions]
) -> Inspection:
    """Takes whatever `export` takes, and TFLite files."""
    path, wanted = as_path(model), "a Keras, ONNX or TFLite model"
    if path and require_kind(path, [*SOURCE_KINDS, "tflite"], wanted) == "tflite":
        from edgeopt.formats.tflite.listing import list_tflite

        layers, folds, carried = list_tflite(path), None, []
    else:
        graph = open_source(model, input_shape, **reading).graph
        # Laid out as its own format would be, so that shapes read as its author wrote them.
        from_onnx = format_of(model) == "onnx"
        as_written = propagate_layout(graph, channels_first=from_onnx, merge_pads=False)
        layers = list_layers(as_written, has_batch_axis=not from_onnx)
        folds, carried = optimise(graph)[1], [str(node) for node in graph.carried()]
    parameters = sum(layer.parameters for layer in layers)
    multiply_adds = sum(layer.multiply_adds or 0 for layer in layers)
    return Inspection(layers, parameters, multiply_adds, folds, carried)
