"""Train small networks, fold their BatchNorm, export verified files and measure their latency."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError, UsageError

if TYPE_CHECKING:
    from edgeopt.benchmarking.across_runs import compare
    from edgeopt.benchmarking.devices import devices
    from edgeopt.exporting.pipeline import export, fuse, inspect
    from edgeopt.exporting.registry import load
    from edgeopt.training.run import train
    from edgeopt.workflows.bench import bench
    from edgeopt.workflows.diagnose import diagnose
    from edgeopt.workflows.study import study

# Imported on first use, so that each entry point pays only for the libraries it needs.
_HOMES = {
    **dict.fromkeys(("export", "fuse", "inspect"), "exporting.pipeline"),
    **{name: f"workflows.{name}" for name in ("bench", "diagnose", "study")},
    "compare": "benchmarking.across_runs",
    "devices": "benchmarking.devices",
    "load": "exporting.registry",
    "train": "training.run",
}
__all__ = ["EdgeoptError", "UsageError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeopt' has no attribute {name!r}")
    return getattr(import_module(f"edgeopt.{_HOMES[name]}"), name)
