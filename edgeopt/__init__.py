"""Train small networks, fold their BatchNorm, export verified files and measure their latency."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError, UsageError

if TYPE_CHECKING:
    from edgeopt.benchmarking.across_runs import compare
    from edgeopt.benchmarking.devices.listing import devices
    from edgeopt.exporting.inspection import inspect
    from edgeopt.exporting.loading import load
    from edgeopt.exporting.pipeline import export, fuse
    from edgeopt.training.run import train
    from edgeopt.workflows.bench import bench
    from edgeopt.workflows.diagnose import diagnose
    from edgeopt.workflows.study import study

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
    "bench": "edgeopt.workflows.bench",
    "compare": "edgeopt.benchmarking.across_runs",
    "devices": "edgeopt.benchmarking.devices.listing",
    "diagnose": "edgeopt.workflows.diagnose",
    "export": "edgeopt.exporting.pipeline",
    "fuse": "edgeopt.exporting.pipeline",
    "inspect": "edgeopt.exporting.inspection",
    "load": "edgeopt.exporting.loading",
    "study": "edgeopt.workflows.study",
    "train": "edgeopt.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeopt' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
