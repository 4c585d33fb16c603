"""What travels with a trained model: its features, target and classes, and the rows that it saw.

In a .keras file they are further members of the archive, which Keras ignores. In memory they are
an attribute of the model.
"""

import json
import zipfile
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.archives import check_archive, read_member
from edgeopt.data.labels import Label
from edgeopt.data.records import MALFORMED, list_of, typed
from edgeopt.errors import EdgeoptError, brief
from edgeopt.files import reading_from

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

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **{k: v for k, v in vars(self).items() if k != "seen"}}

    def names(self) -> dict[str, Any]:
        """The part that goes into an export's report."""
        return {k: v for k, v in self.to_dict().items() if k not in ("input_shape", "recipe")}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], origin: Path) -> ModelCard:
        if typed(int, stored["version"]) > VERSION:
            raise EdgeoptError(
                f"{origin} holds names in version {stored['version']} of their format, and this "
                f"edgeopt reads up to version {VERSION}; upgrade edgeopt."
            )
        task, target = stored["task"], typed(str | None, stored["target"])
        features = None if stored["features"] is None else tuple(list_of(str, stored["features"]))
        classes = tuple(list_of(Label, stored["classes"]))
        shape = tuple(list_of(int, stored.get("input_shape", [])))
        if task != ("classification" if classes else "regression"):
            raise ValueError("its classes do not fit its task")
        if any(len(set(names)) < len(names) for names in (features or (), classes)):
            raise ValueError("it holds a name twice")
        if features == () or min(shape, default=1) < 1:
            raise ValueError("it describes an empty input")
        return cls(task, target, features, classes, shape, typed(dict, stored.get("recipe", {})))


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
    try:
        if not path.is_file() or not zipfile.is_zipfile(path):
            return None
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                return None
            card = ModelCard.from_dict(json.loads(read_member(archive, _MEMBER, _MAX_BYTES)), path)
            if _SEEN_MEMBER not in archive.namelist():
                return card
            if archive.getinfo(_SEEN_MEMBER).file_size % 4:
                raise ValueError("its list of training rows is cut short")
            return replace(card, seen=read_member(archive, _SEEN_MEMBER))
    except EdgeoptError:
        raise
    except Exception as error:  # the errors of the decompressors share no other base
        raise EdgeoptError(f"{path} is damaged ({brief(error)}); copy it again.") from error


def card_beside(exported: Path) -> ModelCard | None:
    """The names in the report that was written with an exported file, if it is still there."""
    report = exported.with_suffix(".report.json")
    if not report.is_file():
        return None
    try:
        with reading_from(report):
            names = typed(dict, json.loads(report.read_bytes())).get("names")
        return None if names is None else ModelCard.from_dict(names, report)
    except MALFORMED as error:
        raise EdgeoptError(
            f"{report} is damaged ({brief(error)}); export again, or remove it."
        ) from error
