"""Keras as a target."""

from pathlib import Path
from typing import Any

from edgeopt.data.card import store_card
from edgeopt.exporting.targets import PortScales, Settings, Target, for_keras, refuse_carried_onnx
from edgeopt.graph import Graph
from edgeopt.runtimes.base import Runner


class KerasTarget(Target):
    suffix = ".keras"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._custom_objects: dict[str, Any] = {}
        self._operators: dict[Path, list[str]] = {}

    def write(self, graph: Graph, path: Path, scales: PortScales = None) -> None:
        refuse_carried_onnx(graph)
        from edgeopt.formats.keras.writer import build_keras, custom_objects_of

        model = build_keras(for_keras(graph))
        model.save(path)
        if card := self.settings.card:
            store_card(path, card)
        self._custom_objects = custom_objects_of(model)
        self._operators[path] = [type(op).__name__ for op in model.operations[len(graph.inputs) :]]

    def model(self, path: Path) -> Any:
        from edgeopt.formats.keras.loading import load_keras

        # Any code in this file came from a source that was already loaded.
        return load_keras(path, custom_objects=self._custom_objects, trust=True)

    def open(self, path: Path) -> Runner:
        from edgeopt.formats.keras.source import KerasRunner

        return KerasRunner(self.model(path))

    def operators(self, path: Path) -> list[str]:
        return self._operators[path]
