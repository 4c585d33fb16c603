"""A benchmark's results as JSON, CSV and a chart."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.results import BenchResult
from edgeopt.files import staging
from edgeopt.outputs import Outputs

_RECORD, _TABLE, _CHART, _CURVES = "bench.json", "bench.csv", "bench.png", "sustain.png"


def bench_outputs(folder: Path, inputs: Sequence[Path | None], force: bool) -> Outputs:
    return Outputs(folder, _RECORD, (_TABLE, _CHART, _CURVES), inputs, force)


def save_results(result: BenchResult, outputs: Outputs) -> BenchResult:
    from edgeopt.report.bench_chart import draw_chart
    from edgeopt.report.sustain_chart import draw_sustained

    names = [_TABLE, _CHART]
    with staging(outputs.folder) as scratch:
        _write_csv(result, scratch / _TABLE)
        draw_chart(result).savefig(scratch / _CHART, dpi=150)
        if any(timing.sustained for timing in result.results):
            draw_sustained(result).savefig(scratch / _CURVES, dpi=150)
            names.append(_CURVES)
        result = replace(result, files=[outputs.folder / name for name in (_RECORD, *names)])
        return replace(result, checksums=outputs.commit(scratch, names, result.to_dict()))


def _write_csv(result: BenchResult, path: Path) -> None:
    rows = [_row(timing.to_dict() | {"incomplete": result.incomplete}) for timing in result.results]
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _row(record: dict[str, Any]) -> dict[str, Any]:
    row = {}
    for key, value in record.items():
        if key.endswith("_ci"):
            row[f"{key}_low"], row[f"{key}_high"] = value or (None, None)
        elif key not in ("input_shapes", "process_us", "ops", "outside_delegate", "sustained"):
            # A spreadsheet would run text that starts like a formula.
            is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
            row[key] = f"'{value}" if is_formula else value
    return row
