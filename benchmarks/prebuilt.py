"""Opens a C export from a library that was built with other flags than `bench` would use."""

from pathlib import Path

from edgeopt.runtimes.compiled import CRunner


def open_library(path: Path, threads: int = 1) -> CRunner:
    return CRunner(path.with_suffix(".c"), str(path))
