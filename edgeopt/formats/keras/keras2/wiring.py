"""The graph in a Keras 2 config: which layer is called on what, and in which order."""

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypedDict

from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.stored import conforming

MODEL_KINDS = ("Functional", "Model", "Sequential")
_CONSTANT = "_CONSTANT_VALUE"

# A layer's name, and which of its calls is meant.
CallKey = tuple[str, int]


@dataclass(frozen=True)
class Output:
    """One tensor that a call gives."""

    call: CallKey
    index: int


@dataclass(frozen=True)
class Call:
    first: Any  # the first argument: Outputs and constants, in lists and dicts
    keywords: dict[str, Any]


class _Layer(TypedDict):
    name: str
    class_name: str
    config: dict | list
    inbound_nodes: list


class _Model(TypedDict):
    layers: list[_Layer]
    input_layers: list | dict
    output_layers: list | dict


class Wiring:
    def __init__(self, options: dict[str, Any]) -> None:
        self.entries = {entry["name"]: entry for entry in conforming(options, _Model)["layers"]}
        if len(self.entries) < len(options["layers"]):
            raise EdgeoptError("two layers have one name; save the model again.")
        self._used: list[Output] = []
        self.inputs = unwrap_single(self._parse(options["input_layers"], {}))
        self.outputs = unwrap_single(self._parse(options["output_layers"], {}))
        ends = [output.call for output in self._used]
        parsed = {
            name: [self._parse_call(node) for node in entry["inbound_nodes"]]
            for name, entry in self.entries.items()
        }
        # Some releases count a nested model's own construction as its call 0, for some kinds of
        # model. Each stored call is used somewhere, so the uses show where the count starts.
        used = {output.call for output in self._used}
        self.calls: dict[CallKey, Call | None] = {}
        sources: dict[CallKey, list[CallKey]] = {}
        for name, entry in self.entries.items():
            if entry["class_name"] == "InputLayer":
                self.calls[name, 0], sources[name, 0] = None, []
            is_model = entry["class_name"] in MODEL_KINDS or "layers" in entry["config"]
            start = int(is_model and (name, 0) not in used)
            for index, (call, needs) in enumerate(parsed[name], start):
                self.calls[name, index], sources[name, index] = call, needs
        self.order = _needed_in_order(ends, sources)

    def _parse_call(self, node: Any) -> tuple[Call, list[CallKey]]:
        before = len(self._used)
        keywords: dict[str, Any] = {}
        first = self._parse(node, keywords)
        call = Call(first, self._parse(keywords, {}))
        return call, [output.call for output in self._used[before:]]

    def _parse(self, value: Any, keywords: dict[str, Any]) -> Any:
        """Turn [layer, call, tensor] into Outputs. A fourth item holds the call's keywords."""
        if isinstance(value, dict):
            return {key: self._parse(item, keywords) for key, item in value.items()}
        if not isinstance(value, list | tuple):
            return value
        if len(value) not in (3, 4) or not isinstance(value[0], str) or type(value[1]) is not int:
            return [self._parse(item, keywords) for item in value]
        keywords.update(*conforming(value[3:], list[dict]))
        if value[0] == _CONSTANT:
            return value[2]
        self._used.append(Output((value[0], value[1]), conforming(value[2], int)))
        return self._used[-1]


def substitute(value: Any, tensor_of: Callable[[Output], Any]) -> Any:
    if isinstance(value, dict):
        return {key: substitute(item, tensor_of) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, tensor_of) for item in value]
    return tensor_of(value) if isinstance(value, Output) else value


def unwrap_single(value: Any) -> Any:
    """Keras 2 stores a lone tensor as a list of one."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def _needed_in_order(ends: list[CallKey], sources: dict[CallKey, list[CallKey]]) -> list[CallKey]:
    """The calls that `ends` depend on; the others served add_loss and add_metric."""
    needed: dict[CallKey, list[CallKey]] = {}
    pending = list(ends)
    while pending:
        key = pending.pop()
        if key not in sources:
            raise EdgeoptError(f"call {key[1]} of layer '{key[0]}' is not defined; save it again.")
        if key not in needed:
            needed[key] = sources[key]
            pending += sources[key]
    try:
        return list(TopologicalSorter(needed).static_order())
    except CycleError as error:
        name = error.args[1][0][0]
        raise EdgeoptError(f"layer '{name}' is part of a cycle; save the model again.") from error
