"""`edgeopt.bench`."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import BenchResult, Candidate, CutShort
from edgeopt.benchmarking.settings import Settings
from edgeopt.benchmarking.standard import standard_comparison
from edgeopt.data.loading import source_path
from edgeopt.errors import UsageError
from edgeopt.report.bench_files import bench_outputs, save_results

File = str | PathLike[str] | Candidate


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
