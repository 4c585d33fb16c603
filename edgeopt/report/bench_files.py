"""A benchmark's results as JSON, CSV and a chart."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.results import BenchResult
from edgeopt.files import put_in_place, staging, write_json

NAMES = ("bench.json", "bench.csv", "bench.png", "sustain.png")


def save_results(result: BenchResult, folder: Path) -> BenchResult:
    from edgeopt.report.bench_chart import draw_chart
    from edgeopt.report.sustain_chart import draw_sustained

    sustained = any(timing.sustained for timing in result.results)
    result = replace(result, files=[folder / name for name in NAMES[: None if sustained else -1]])
    with staging(folder) as scratch:
        as_json, as_csv, as_chart, as_curves = (scratch / name for name in NAMES)
        write_json(as_json, result.to_dict())
        _write_csv(result, as_csv)
        draw_chart(result).savefig(as_chart, dpi=150)
        if sustained:
            draw_sustained(result).savefig(as_curves, dpi=150)
        put_in_place([scratch / path.name for path in result.files], folder)
    return result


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
