"""Makes Keras quicker to import in processes of our own. The Python API leaves a caller's alone."""

import gc
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Keras imports each of these that it finds, for plots, audio and wrappers that we never call.
_OPTIONAL = ("matplotlib", "pandas", "scipy", "scipy.signal", "sklearn")


def prefer_lean_keras() -> None:
    """Takes effect if and when Keras is imported, which many commands never need."""
    sys.meta_path.insert(0, _LeanKeras())


class _LeanKeras(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "keras" else None
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_lean(module: ModuleType) -> None:
            hidden = [each for each in _OPTIONAL if each not in sys.modules]
            sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
            gc.disable()
            try:
                execute(module)
            finally:
                for each in hidden:
                    del sys.modules[each]
                gc.freeze()  # or every later collection, and the exit, walks all of TensorFlow
                gc.enable()

        vars(spec.loader)["exec_module"] = execute_lean
        return spec
