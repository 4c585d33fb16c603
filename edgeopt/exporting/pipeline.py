"""read -> Graph -> fold -> write -> verify against the source -> put in place."""

import hashlib
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from edgeopt.data.card import attach_card, card_of
from edgeopt.data.loading import source_path
from edgeopt.data.matching import matched
from edgeopt.errors import UnsupportedError, UsageError
from edgeopt.exporting.exact import ExactExport
from edgeopt.exporting.reading import Shapes, as_path, is_onnx, open_source
from edgeopt.exporting.reduced import ReducedExport, Reduction
from edgeopt.exporting.results import Companion, ExportedFile, ExportResult, FuseResult, Port
from edgeopt.exporting.targets import TARGETS, KerasTarget, OnnxTarget, Settings, Target
from edgeopt.exporting.verification import Verifier
from edgeopt.files import sha256, staging
from edgeopt.graph.graph import Graph, Tensor
from edgeopt.graph.grids import PortScale
from edgeopt.graph.ops import Elementwise, Linear, Upsample
from edgeopt.outputs import Outputs, read_record
from edgeopt.passes.centring import keep_large_subtractions
from edgeopt.passes.folding import Fate, fold
from edgeopt.passes.layout import lay_out

DEFAULT_FORMATS = ("tflite", "onnx")


def optimise(
    graph: Graph, *, fuse: bool = True, for_integers: bool = False
) -> tuple[Graph, list[Fate]]:
    """The graph that every format is written from."""
    graph, fates = fold(
        lay_out(keep_large_subtractions(graph)), keep_source=not fuse, for_integers=for_integers
    )
    # A folded BN may have stood between a pad and its convolution, or two reshapes.
    return lay_out(graph), fates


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
    custom_objects: Any = None,
    trust: bool = False,
    upsampling: str | None = None,
    allow_unverified: bool = False,
    force: bool = False,
) -> ExportResult:
    """Folds `model`, a path or a Keras or ONNX model, and writes verified files into `output`.

    Nothing is written unless every file agrees with the source, on `data` or on seeded inputs;
    or, with `quantize`, unless it loses at most `max_drop` points on rows not calibrated on.
    """
    settings = Settings(fuse, target, self_test, max_batch, io == "uint8")
    writers = {each: TARGETS[each](settings) for each in _format_names(formats)}
    if "c" not in writers and (self_test or max_batch or target != "host"):
        raise UsageError("--target, --self-test and --max-batch are for C; add --format c.")
    kept = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    reduction = Reduction(quantize, io, max_drop, kept) if quantize else None
    if reduction:
        reduction.check(data, writers)
    elif io != "float" or kept:
        raise UsageError("--io and --keep-float go with --quantize.")
    path, folder = as_path(model), Path(output)
    stem = _stem(model, name) + "_unfused" * (not fuse) + (f"_{quantize}" if quantize else "")
    outputs = export_outputs(folder, stem, [path, source_path(data)], force)
    outputs.check([stem + ending for writer in writers.values() for ending in writer.endings()])

    card = card_of(model)
    data = matched(data, card, target_column)
    source = open_source(model, input_shape, custom_objects, trust, upsampling)
    source.graph.origin["card"] = card
    verifier = Verifier(source, data, allow_unverified)
    graph, fates = optimise(verifier.with_taps(), fuse=fuse, for_integers=quantize == "int8")
    files = []
    skipped: dict[str, str] = {}
    with staging(folder) as scratch, staging(scratch) as trials:
        exact = ExactExport(graph, verifier)
        route: ExactExport | ReducedExport = exact
        if reduction:
            by_feature = all(writer.scales_each_feature for writer in writers.values())
            route = ReducedExport(exact, reduction, data, trials, by_feature)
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
            model_sha256=_model_digest(source.graph, digest),
            fused=fuse,
            precision=quantize or "float32",
            inputs=_ports(graph.inputs, route.scales),
            outputs=_ports(source.graph.outputs, route.scales),
            names=card.names() if card else None,
            layers=fates,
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
    endings = [".tflite", ".onnx", ".keras", ".c", ".h", "_test.c"]
    return Outputs(folder, f"{stem}.report.json", [stem + each for each in endings], inputs, force)


def _model_digest(graph: Graph, file_digest: str | None) -> str | None:
    """Covers weights in other files or in memory, and no size, which --input-shape may set.

    None if some weights cannot be told.
    """
    if graph.carried() and not file_digest:
        return None
    digest = hashlib.sha256(str(file_digest).encode())
    for op in (node.op for node in graph if isinstance(node.op, Linear | Elementwise | Upsample)):
        # Straight into the hash, which copies no weights.
        pickle.dump(getattr(op, "weights", op), SimpleNamespace(write=digest.update), 5)
    return digest.hexdigest()


def _same_model(record: dict[str, Any], earlier: dict[str, Any]) -> bool:
    key = "model_sha256" if "model_sha256" in earlier else "source_sha256"
    return record[key] is not None and record[key] == earlier.get(key)


def fuse(
    model: Any,
    *,
    data: Any = None,
    input_shape: Shapes = None,
    custom_objects: Any = None,
    trust: bool = False,
    upsampling: str | None = None,
    allow_unverified: bool = False,
) -> FuseResult:
    """The folded, verified model in memory, of the same kind as `model`, which is not changed."""
    card = card_of(model)
    source = open_source(model, input_shape, custom_objects, trust, upsampling)
    verifier = Verifier(source, matched(data, card), allow_unverified)
    graph, fates = optimise(verifier.with_taps())
    target = (OnnxTarget if is_onnx(model) else KerasTarget)(Settings())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "fused" + target.suffix)
        verdict = ExactExport(graph, verifier).write(target, path)
        fused = target.model(path)
    if card:
        attach_card(fused, card)
    return FuseResult(fused, fates, verdict.max_error, not verdict.unverified_outputs)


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


def _ports(tensors: dict[str, Tensor], scales: dict[str, PortScale]) -> list[Port]:
    return [Port.of(name, tensor, scales.get(name)) for name, tensor in tensors.items()]


def _exported(
    format: str, target: Target, route: ExactExport | ReducedExport, path: Path, folder: Path
) -> ExportedFile:
    verdict = route.write(target, path)
    notes = verdict.notes + [
        f"Output '{name}' is unverified: it barely moves with the input, so a wrong file would "
        "agree too."
        for name in verdict.unverified_outputs
    ]
    return ExportedFile(
        format=format,
        path=folder / path.name,
        bytes=path.stat().st_size,
        sha256=sha256(path),
        ops=target.count_operators(path),
        max_error=verdict.max_error,
        allowance_used=verdict.allowance_used,
        verified=not verdict.unverified_outputs,
        notes=notes,
        companions=[
            Companion(folder / each.name, sha256(each))
            for each in target.companions(path, route.known_answers)
        ],
        quality=verdict.quality,
        float_ops=verdict.float_ops,
        memory=target.memory(),
    )
