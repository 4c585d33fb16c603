"""Train small networks, fold their BatchNorm, export verified files and measure their latency."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError, UsageError

if TYPE_CHECKING:
    from edgeopt.benchmarking.across_runs import compare
    from edgeopt.benchmarking.devices.listing import devices
    from edgeopt.benchmarking.run import bench
    from edgeopt.exporting.inspection import inspect
    from edgeopt.exporting.pipeline import export, fuse
    from edgeopt.runtimes.loading import load
    from edgeopt.studying.run import study
    from edgeopt.training.diagnosis.run import diagnose
    from edgeopt.training.run import train

__all__ = [
    "EdgeoptError",
    "UsageError",
    "bench",
    "compare",
    "devices",
    "diagnose",
    "export",
    "fuse",
    "inspect",
    "load",
    "study",
    "train",
]

# Imported on first use, so that each entry point pays only for the libraries it needs.
_HOMES = {
    "bench": "edgeopt.benchmarking.run",
    "compare": "edgeopt.benchmarking.across_runs",
    "devices": "edgeopt.benchmarking.devices.listing",
    "diagnose": "edgeopt.training.diagnosis.run",
    "export": "edgeopt.exporting.pipeline",
    "fuse": "edgeopt.exporting.pipeline",
    "inspect": "edgeopt.exporting.inspection",
    "load": "edgeopt.runtimes.loading",
    "study": "edgeopt.studying.run",
    "train": "edgeopt.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeopt' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
