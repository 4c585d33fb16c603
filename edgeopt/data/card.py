"""What travels with a trained model: its features, target and classes, and the rows that it saw.

In a .keras file they are further members of the archive, which Keras ignores. In memory they are
an attribute of the model.
"""

import json
import zipfile
from dataclasses import dataclass, field, replace
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgeopt.data.dataset import Reading
from edgeopt.data.labels import Label
from edgeopt.files import check_archive, read_member, reading_from, undamaged
from edgeopt.serialisation import from_json

VERSION = 1
_MEMBER = "edgeopt.json"
_SEEN_MEMBER = "training_rows.bin"
_ATTRIBUTE = "edgeopt_card"
_MAX_BYTES = 2**26


@dataclass(frozen=True)
class ModelCard:
    """Input `i` is `features[i]` and output `i` is `classes[i]`. `recipe` holds its settings.

    `seen` has the shortened fingerprints of the training rows, where those are known.
    """

    task: str
    target: str | None = None
    features: tuple[str, ...] | None = None
    classes: tuple[Label, ...] = ()
    input_shape: tuple[int, ...] = ()
    recipe: dict[str, Any] = field(default_factory=dict)
    seen: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.task != ("classification" if self.classes else "regression"):
            raise ValueError("its classes do not fit its task")
        if any(len(set(names)) < len(names) for names in (self.features or (), self.classes)):
            raise ValueError("it holds a name twice")
        if self.features == () or min(self.input_shape, default=1) < 1:
            raise ValueError("it describes an empty input")

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **{k: v for k, v in vars(self).items() if k != "seen"}}

    def names(self) -> dict[str, Any]:
        """The part that goes into an export's report."""
        return {k: v for k, v in self.to_dict().items() if k not in ("input_shape", "recipe")}


def attach_card(model: Any, card: ModelCard) -> None:
    setattr(model, _ATTRIBUTE, card)


def store_card(archive_path: Path, card: ModelCard) -> None:
    with zipfile.ZipFile(archive_path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_MEMBER), json.dumps(card.to_dict()))
        if card.seen:
            archive.writestr(zipfile.ZipInfo(_SEEN_MEMBER), card.seen)


def card_of(model: Any) -> ModelCard | None:
    """The card of a model in memory or in a file, if edgeopt trained it. Needs no TensorFlow."""
    if not isinstance(model, (str, PathLike)):
        return getattr(model, _ATTRIBUTE, None)
    path = Path(model).expanduser()
    with undamaged(path):
        if not path.is_file() or not zipfile.is_zipfile(path):
            return None
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                return None
            content = read_member(archive, _MEMBER, _MAX_BYTES)
            seen = (
                read_member(archive, _SEEN_MEMBER) if _SEEN_MEMBER in archive.namelist() else None
            )
        if len(seen or b"") % 4:
            raise ValueError("its list of training rows is cut short")
    return replace(from_json(content, ModelCard, path, "copy it again"), seen=seen)


class _Report(msgspec.Struct):
    names: ModelCard | None = None


def card_beside(exported: Path) -> ModelCard | None:
    """The names in the report that was written with an exported file, if it is still there."""
    if not (report := exported.with_suffix(".report.json")).is_file():
        return None
    with reading_from(report):
        return from_json(report.read_bytes(), _Report, report, "export again, or remove it").names


def fingerprints(x: np.ndarray) -> np.ndarray:
    """64 bits for each row, from its values as float32, whatever its shape. Models store these."""
    digests = bytearray()
    rows = x.reshape(len(x), -1)
    for part in np.array_split(rows, 1 + rows.size // 2**22):
        for row in np.ascontiguousarray(part + np.float32(0), "<f4"):  # -0 becomes 0
            digests += sha256(row).digest()[:8]
    return np.frombuffer(digests, "<u8")


def shortened(x: np.ndarray) -> np.ndarray:
    """32 bits for each row. A rare false match only leaves a row out of the held-out ones."""
    return fingerprints(x).astype("<u4")


@dataclass(frozen=True, eq=False)
class Matched:
    """Stands for `source` wherever data is loaded, and has it read by a trained model's names."""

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
