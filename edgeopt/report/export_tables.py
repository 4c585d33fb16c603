"""What `fuse-export` and `inspect` print."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from edgeopt.errors import printable
from edgeopt.exporting.inspection import Inspection
from edgeopt.exporting.results import ExportResult
from edgeopt.passes.folding import Fate

_CLASSES_SHOWN = 20
_ROLES = {"batch_norm": "BN", "normaliser": "normaliser", "centring": "subtraction"}
_COLOURS = {"folded": "green", "merged": "green", "reduced": "yellow", "kept": "red"}


def _plain(text: str) -> Text:
    return Text(printable(text))


def _table(*headers: str) -> Table:
    """A header that starts with `>` is set to the right."""
    columns = (
        Column(h.lstrip(">"), justify="right" if h[0] == ">" else "left", overflow="fold")
        for h in headers
    )
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _folds(fates: list[Fate], carried: list[str], fused: bool = True) -> list[RenderableType]:
    lines: list[RenderableType] = []
    if fates:
        table = _table("layer", "kind", "result", "how, or why not")
        for fate in fates:
            outcome = Text(fate.outcome, _COLOURS[fate.outcome])
            detail = fate.detail if fused else "--no-fuse"
            table.add_row(
                _plain(fate.name), _ROLES.get(fate.role, "constant"), outcome, _plain(detail)
            )
        counts = Counter(fate.outcome for fate in fates)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        lines += [table, "", f"{summary}; elementwise ops left: {sum(f.ops for f in fates)}."]
    else:
        lines.append("The model has no BN or normaliser to fold.")
    if carried:
        lines.append(_plain(f"Carried unchanged: {', '.join(carried)}."))
    return lines


def export_view(result: ExportResult) -> RenderableType:
    table = _table("file", ">size", ">max error", "check", "ops")
    notes: list[RenderableType] = []
    for file in result.files:
        ops = ", ".join(f"{count} {name}" for name, count in file.ops.items())
        check = Text("verified", "green") if file.verified else Text("UNVERIFIED", "red")
        table.add_row(
            _plain(str(file.path)), decimal(file.bytes), f"{file.max_error:.1e}", check, _plain(ops)
        )
        notes += [_plain(f"{file.path.name}: {note}") for note in file.notes]
    notes += [_plain(f"Skipped {name}: {reason}") for name, reason in result.skipped.items()]
    inputs = "seeded inputs" if result.seeded else "samples"
    if result.precision != "float32":
        inputs += "" if result.seeded else _provenance(result)
        notes = [*_quality(result), *notes]
    closing = _plain(
        f"Compared with the source on {result.samples} {inputs}. Report: {result.report}"
    )
    return Group(
        *_folds(result.layers, result.carried, result.fused), "", table, "", *notes, closing
    )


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

    table = _table(
        "format", "output", ">accuracy before", ">after", ">agreement", ">SNR dB", "points lost"
    )
    judged = [(file, each) for file in result.files for each in file.quality]
    for file, each in judged:
        shares = map(percent, (each.accuracy_before, each.accuracy_after, each.agreement))
        lost = f"{each.drop:.2f} of {each.measure}"
        table.add_row(file.format, _plain(each.output), *shares, f"{each.snr_db:.1f}", lost)
    yield from (table, "")

    recalls = [file.quality[0].classes or [] for file in result.files]
    if recalls[0]:
        table = _table(
            "class", ">samples", ">recall before", *(f">{f.format}" for f in result.files)
        )
        rows = list(zip(*recalls, strict=True))
        worst = sorted(rows, key=lambda row: min(c.recall_after - c.recall_before for c in row))
        for row in rows if len(rows) <= _CLASSES_SHOWN else worst[:_CLASSES_SHOWN]:
            shares = map(percent, (row[0].recall_before, *(each.recall_after for each in row)))
            table.add_row(_plain(str(row[0].label)), str(row[0].samples), *shares)
        yield table
        yield "Those that lose most; the report has all.\n" if len(rows) > _CLASSES_SHOWN else ""

    for file in result.files:
        counts = Counter(file.float_ops)
        left = ", ".join(op + (f" x{count}" if count > 1 else "") for op, count in counts.items())
        yield _plain(f"{file.path.name}: left in float32: {left or 'nothing'}.")
    for port in (*result.inputs, *result.outputs):
        if port.zero_point is not None:
            grid = f"scale {port.scale:.6g} and zero point {port.zero_point}"
            yield _plain(f"'{port.name}' is {port.dtype}, with {grid}.")
        elif port.scale is not None:
            yield _plain(f"'{port.name}' is {port.dtype}; the report gives each feature's scale.")


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}" if number else ""


def inspection_view(result: Inspection) -> RenderableType:
    table = _table("layer", "kind", "output", ">parameters", ">multiply-adds")
    for layer in result.layers:
        shape = " x ".join(str(size or "?") for size in layer.shape)
        counts = _count(layer.parameters), _count(layer.multiply_adds)
        table.add_row(_plain(layer.name), _plain(layer.kind), shape, *counts)
    unknown = any(layer.multiply_adds is None for layer in result.layers)
    total = f"{result.multiply_adds:,}" + (" + ?" if unknown else "")
    table.add_row("total", "", "", f"{result.parameters:,}", total, style="bold")
    if result.folds is None:
        return table
    return Group(table, "", "What fuse-export would do:", "", *_folds(result.folds, result.carried))
