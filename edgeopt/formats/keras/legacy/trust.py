"""Finding code in a saved model before anything can run it."""

from typing import Any

from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.legacy.stored import Stored

# Python bytecode, a TensorFlow program and a pickle.
_CODE_CLASSES = ("__lambda__", "TFSMLayer", "TorchModuleWrapper")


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
        options.get("function"), list | tuple
    )
