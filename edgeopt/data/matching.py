"""Data that is given to a trained model, to be read by that model's names."""

from dataclasses import dataclass, replace
from typing import Any

from edgeopt.data.card import ModelCard
from edgeopt.data.labels import Label
from edgeopt.data.reading import Reading


@dataclass(frozen=True, eq=False)
class Matched:
    """Stands for `source` wherever data is loaded for a model's inputs."""

    source: Any
    reading: Reading
    classes: tuple[Label, ...] = ()
    seen: bytes | None = None  # as in the model's card

    def without_labels(self) -> Matched:
        """For callers that need only the inputs, so that faults in the labels do not stop them."""
        named = self.reading.features is not None
        return Matched(self.source, replace(self.reading, target=None) if named else self.reading)


def matched(source: Any, card: ModelCard | None, target: str | None = None) -> Any:
    """`target` names a table's label column where the model does not, or names another."""
    if source is None or isinstance(source, Matched) or (card is None and target is None):
        return source
    if card is None:
        return Matched(source, Reading(target))
    reading = Reading(target or card.target, features=card.features)
    return Matched(source, reading, card.classes, card.seen)
