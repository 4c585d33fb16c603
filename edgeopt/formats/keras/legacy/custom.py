"""The user's own layers and functions, as `--custom-objects` names them."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from edgeopt.errors import EdgeoptError, UsageError, brief

CustomObjects = Mapping[str, Any] | str | Path | ModuleType | None


def resolve_custom_objects(given: CustomObjects) -> dict[str, Any]:
    """Name -> object, from a mapping, a module, a module's name or the path of a .py file."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    module = given if isinstance(given, ModuleType) else _import(str(given))
    # What the module imported from Keras must not stand in for Keras 2's namesakes.
    return {
        name: value
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value)) and not is_keras(value.__module__)
    }


def is_keras(module: str | None) -> bool:
    return str(module).partition(".")[0] in ("keras", "tf_keras")


def unknown_object(what: str) -> EdgeoptError:
    return EdgeoptError(
        f"{what} is not part of Keras 3; name the module that defines it with --custom-objects."
    )


def _import(name: str) -> ModuleType:
    file = Path(name).resolve() if name.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        return _run_file(file) if file else importlib.import_module(name)
    except Exception as error:
        raise UsageError(
            f"--custom-objects {name} cannot be imported ({brief(error)}); "
            "give a module's name or a .py file."
        ) from error
    finally:
        sys.path.remove(folder)


def _run_file(file: Path) -> ModuleType:
    known = sys.modules.get(file.stem)
    if known and getattr(known, "__file__", None) == str(file):
        return known
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader  # true of every name that ends in .py
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(file.stem, module)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        if known is None:
            del sys.modules[file.stem]
        raise
    return module
