"""What `fuse-export` and `inspect` print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from edgeopt.exporting.results import ExportResult, Inspection
from edgeopt.passes.fold_affine import FoldResult
from edgeopt.report.tables import Row, line, table

_CLASSES_SHOWN = 20
_ROLES = {"batch_norm": "BN", "normaliser": "normaliser", "centring": "subtraction"}
_COLOURS = {"folded": "green", "merged": "green", "reduced": "yellow", "kept": "red"}


def _table(headers: Sequence[str], rows: Iterable[Row]) -> Table:
    return table(headers, rows, padding=(0, 1))


def _folds(folds: list[FoldResult], carried: list[str], fused: bool = True) -> list[RenderableType]:
    lines: list[RenderableType] = ["The model has no BN or normaliser to fold."]
    if folds:
        rows: list[Row] = []
        for fold in folds:
            kind = _ROLES.get(fold.role, "constant")
            outcome = Text(fold.outcome, _COLOURS[fold.outcome])
            rows.append([fold.name, kind, outcome, fold.detail if fused else "--no-fuse"])
        counts = Counter(fold.outcome for fold in folds)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        summary += f"; elementwise ops left: {sum(fold.ops for fold in folds)}."
        lines = [_table(["layer", "kind", "result", "how, or why not"], rows), "", summary]
    return [*lines, line(f"Carried unchanged: {', '.join(carried)}.")] if carried else lines


def export_view(result: ExportResult) -> RenderableType:
    rows: list[Row] = []
    notes: list[RenderableType] = []
    for file in result.files:
        ops = ", ".join(f"{count} {name}" for name, count in file.ops.items())
        check = Text("verified", "green") if file.verified else Text("UNVERIFIED", "red")
        rows.append([str(file.path), decimal(file.bytes), f"{file.max_error:.1e}", check, ops])
        notes += [line(f"{file.path.name}: {note}") for note in file.notes]
    notes += [line(f"Skipped {name}: {reason}") for name, reason in result.skipped.items()]
    inputs = "seeded inputs" if result.seeded else "samples"
    if result.precision != "float32":
        inputs += "" if result.seeded else _provenance(result)
        notes = [*_quality(result), *notes]
    last = line(f"Compared with the source on {result.samples} {inputs}. Report: {result.report}")
    files = _table(["file", ">size", ">max error", "check", "ops"], rows)
    return Group(*_folds(result.layers, result.carried, result.fused), "", files, "", *notes, last)


def _provenance(result: ExportResult) -> str:
    if result.held_out is None:
        return ", which the model may have been trained on"
    if result.held_out == result.samples:
        return ", all held out from training"
    if not result.held_out:
        return ", all from training, so no accuracy is quoted"
    return f"; accuracy and recall are those of the {result.held_out} held out from training"


def _quality(result: ExportResult) -> Iterator[RenderableType]:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.2%}"

    rows = []
    for name, each in [(file.format, each) for file in result.files for each in file.quality]:
        shares = map(percent, (each.accuracy_before, each.accuracy_after, each.agreement))
        lost = f"{each.drop:.2f} of {each.measure}"
        rows.append([name, each.output, *shares, f"{each.snr_db:.1f}", lost])
    figures = ">accuracy before", ">after", ">agreement", ">SNR dB"
    yield from (_table(["format", "output", *figures, "points lost"], rows), "")
    if classes := list(zip(*(file.quality[0].classes or [] for file in result.files), strict=True)):
        if too_many := len(classes) > _CLASSES_SHOWN:
            classes.sort(key=lambda row: min(c.recall_after - c.recall_before for c in row))
        rows = []
        for row in classes[:_CLASSES_SHOWN]:
            shares = map(percent, (row[0].recall_before, *(each.recall_after for each in row)))
            rows.append([str(row[0].label), str(row[0].samples), *shares])
        formats = (f">{file.format}" for file in result.files)
        yield _table(["class", ">samples", ">recall before", *formats], rows)
        yield "Those that lose most; the report has all.\n" if too_many else ""
    for file in result.files:
        counts = Counter(file.float_ops)
        left = ", ".join(op + (f" x{count}" if count > 1 else "") for op, count in counts.items())
        yield line(f"{file.path.name}: left in float32: {left or 'nothing'}.")
    for port in (*result.inputs, *result.outputs):
        if port.zero_point is not None:
            scale = f"scale {port.scale:.6g} and zero point {port.zero_point}"
            yield line(f"'{port.name}' is {port.dtype}, with {scale}.")
        elif port.scale is not None:
            yield line(f"'{port.name}' is {port.dtype}; the report gives each feature's scale.")


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}" if number else ""


def inspection_view(result: Inspection) -> RenderableType:
    rows = []
    for layer in result.layers:
        shape = " x ".join(str(size or "?") for size in layer.shape)
        rows.append(
            [layer.name, layer.kind, shape, *map(_count, (layer.parameters, layer.multiply_adds))]
        )
    layers = _table(["layer", "kind", "output", ">parameters", ">multiply-adds"], rows)
    unknown = any(layer.multiply_adds is None for layer in result.layers)
    total = f"{result.multiply_adds:,}" + (" + ?" if unknown else "")
    layers.add_row("total", "", "", f"{result.parameters:,}", total, style="bold")
    if result.folds is None:
        return layers
    return Group(
        layers, "", "What fuse-export would do:", "", *_folds(result.folds, result.carried)
    )
