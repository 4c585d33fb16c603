"""The user's own layers and functions, and the code in a saved model.

That code is found before anything can run it, and is trusted, or replaced by the user's own.
"""

import base64
import functools
import importlib
import importlib.util
import inspect
import keyword
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from opcode import opmap
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from edgeopt.errors import EdgeoptError, UsageError, about, explained
from edgeopt.formats.keras.stored import Stored, conforming, decode
from edgeopt.graph import Names

CustomObjects = Mapping[str, Any] | str | Path | ModuleType | None
# Python bytecode, a TensorFlow program and a pickle.
_CODE_CLASSES = ("__lambda__", "TFSMLayer", "TorchModuleWrapper")

# Keras stores no version with bytecode, and even unmarshalling another version's can crash.
# Versions differ in how a function opens, which follows five integers and a length.
_THIS_PYTHONS_CODE = re.compile(
    rb"[c\xe3].{20}[s\xf3].{4}(?:[%b].)*%b[^\0]"
    % (
        re.escape(bytes([opmap["COPY_FREE_VARS"], opmap["MAKE_CELL"]])),
        re.escape((lambda x: x).__code__.co_code[:-4]),  # RESUME, and any cache entries
    ),
    re.DOTALL,
)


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
    fault = f"--custom-objects {name} cannot be imported"
    try:
        with explained(fault, "give a module's name or a .py file", kind=UsageError):
            return _run_file(file) if file else importlib.import_module(name)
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


class _Bytecode(NamedTuple):
    """`entry` is the part of the config that holds it, as the option `role` of `layer`."""

    layer: str
    role: str
    entry: dict[str, Any]
    encoded: str

    @property
    def is_for_this_python(self) -> bool:
        try:
            return bool(_THIS_PYTHONS_CODE.match(base64.b64decode(self.encoded)))
        except ValueError:  # early releases did not use base64
            return False

    def replace_by(self, function: str) -> None:
        if holds_bytecode(self.entry):
            self.entry.update(function=function, function_type="function")
        else:
            self.entry.update(module="builtins", class_name="function", config=function)


def replace_bytecode(stored: Stored, custom: dict[str, Any], trust: bool) -> Stored:
    """Where bytecode may not run, the config names a function that is put in `custom`."""
    names: dict[tuple[str, str], str] = {}
    taken = Names()
    with about(stored.label):
        found = list(_bytecode_in(stored))
    for code in found:
        wish = code.layer if code.role == "function" else f"{code.layer}_{code.role}"
        # Layers of nested models may share a name, and not a function.
        identity = (wish, repr(code.entry.get("function", code.entry)))
        if identity not in names:
            names[identity] = taken.fresh(wish)
        if trust and code.is_for_this_python:
            continue
        name = _identifier(names[identity])
        if code.role == "output_shape":
            del code.entry["output_shape"]  # running the function gives the true one
        elif function := custom.get(name) or custom.get(names[identity]):
            custom[name] = _named(function, name)
            code.replace_by(name)
        elif not code.is_for_this_python:
            raise EdgeoptError(
                f"{stored.label}: layer '{code.layer}' holds code compiled by another version of "
                f"Python, which cannot run here even with --trust; define its {code.role} as "
                f"`{name}` in a module, and name that module with --custom-objects."
            )
        stored = replace(stored, edited=True)
    return stored


def refuse_code(stored: Stored) -> None:
    for entry, layer in stored.entries():
        if entry.get("class_name") in _CODE_CLASSES or holds_bytecode(entry):
            raise EdgeoptError(
                f"{stored.label}: layer '{layer}' holds code, which loading would run; "
                "pass --trust if you trust the file."
            )


def holds_bytecode(options: dict[str, Any]) -> bool:
    """Whether these are the options of a Keras 2 Lambda layer with its function's code in them."""
    return options.get("function_type") == "lambda" or isinstance(
        decode(options.get("function")), list | tuple
    )


def _bytecode_in(stored: Stored) -> Iterator[_Bytecode]:
    roles: dict[int, tuple[str, dict[str, Any]]] = {}
    for entry, layer in stored.entries():  # which gives a dict before those inside it
        roles |= {id(value): (key, entry) for key, value in entry.items()}
        if holds_bytecode(entry):
            yield _Bytecode(layer, "function", entry, _code_in(entry.get("function")))
        elif entry.get("class_name") == "__lambda__":
            config = conforming(entry.get("config", []), dict)
            role, options = roles.get(id(entry), ("function", entry))
            dump = [config["code"], None, None] if "code" in config else config.get("value")
            holder = options if role == "output_shape" else entry
            yield _Bytecode(layer, role, holder, _code_in(dump))


def _code_in(dump: Any) -> str:
    """Keras stores a function as its code, its defaults and its closure."""
    return conforming(decode(dump), tuple[str, list | None, list | None])[0]


def _identifier(name: str) -> str:
    """Keras calls its first Lambda layer `lambda`, which no function can be called."""
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Keras saves a function by its name, but a lambda as bytecode without its globals."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = name
    return call
