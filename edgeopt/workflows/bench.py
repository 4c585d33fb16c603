"""`edgeopt.bench`, and its results as JSON, CSV and charts."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import BenchResult, Candidate, CutShort, Settings
from edgeopt.benchmarking.standard import standard_comparison
from edgeopt.data.loading import source_path
from edgeopt.errors import UsageError
from edgeopt.files import staging
from edgeopt.outputs import Outputs

File = str | PathLike[str] | Candidate
_RECORD, _TABLE, _CHART, _CURVES = "bench.json", "bench.csv", "bench.png", "sustain.png"


def bench(
    files: File | Iterable[File] | None = None,
    *,
    device: str = "local",
    threads: int = 1,
    data: Any = None,
    hidden: str | Sequence[int] | None = None,
    max_seconds: float | None = None,
    output: str | PathLike[str] | None = None,
    force: bool = False,
    progress: bool = False,
    **options: Any,
) -> BenchResult:
    """Times `files` against the first of them or, with none, runs the standard comparison.

    Results are written as JSON, CSV and a chart only if `output` names a folder. `options` are
    the further fields of `Settings`, such as `cores`, `pace` and `sustain`. A run that ends early
    raises a `CutShort`, whose `result` is what was measured until then.
    """
    settings = Settings(device, threads, data, max_seconds, progress, **options)
    candidates = [] if files is None else _candidates(files)
    if candidates and hidden is not None:
        raise UsageError("hidden sizes the standard comparison; give it, or files, but not both.")
    outputs = None
    if output is not None:
        inputs = [source_path(data), *(Path(candidate.path) for candidate in candidates)]
        outputs = bench_outputs(Path(output), inputs, force)
        outputs.check()

    def saved(result: BenchResult) -> BenchResult:
        return save_results(result, outputs) if outputs else result

    try:
        result = (
            measure(candidates, settings) if candidates else standard_comparison(hidden, settings)
        )
    except CutShort as cut:
        cut.result = saved(cut.result)
        raise
    return saved(result)


def _candidates(files: File | Iterable[File]) -> list[Candidate]:
    listed = (
        [files] if isinstance(files, str | PathLike) or not isinstance(files, Iterable) else files
    )
    candidates = []
    for file in listed:
        if not isinstance(file, str | PathLike | Candidate):
            raise UsageError(f"bench takes exported files, not a {type(file).__name__}; export it.")
        candidates.append(file if isinstance(file, Candidate) else Candidate(file))
    if not candidates:
        raise UsageError("the list of files is empty; leave it out for the standard comparison.")
    return candidates


def bench_outputs(folder: Path, inputs: Sequence[Path | None], force: bool) -> Outputs:
    return Outputs(folder, _RECORD, (_TABLE, _CHART, _CURVES), inputs, force)


def save_results(result: BenchResult, outputs: Outputs) -> BenchResult:
    from edgeopt.report.bench_charts import draw_chart, draw_sustained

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
