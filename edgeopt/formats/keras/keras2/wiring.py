"""The graph in a Keras 2 config: which layer is called on what, and in which order."""

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from edgeopt.errors import EdgeoptError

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


class Wiring:
    def __init__(self, options: dict[str, Any]) -> None:
        self.entries = {entry["name"]: entry for entry in options["layers"]}
        if len(self.entries) < len(options["layers"]):
            raise ValueError("two layers have one name")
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
        keywords.update(*value[3:])
        if value[0] == _CONSTANT:
            return value[2]
        self._used.append(Output((value[0], value[1]), value[2]))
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
            raise ValueError(f"call {key[1]} of layer '{key[0]}' is used but not defined")
        if key not in needed:
            needed[key] = sources[key]
            pending += sources[key]
    return in_order(needed)


def in_order(sources: dict[CallKey, list[CallKey]]) -> list[CallKey]:
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        name = error.args[1][0][0]
        raise EdgeoptError(f"layer '{name}' is part of a cycle; save the model again.") from error
