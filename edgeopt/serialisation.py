"""Results and stored records, to and from JSON. Their types say what a record must hold."""

import json
import math
from typing import Any, ClassVar

import msgspec

from edgeopt.errors import EdgeoptError, explained


class Record:
    """A dataclass whose `to_dict` is what --json prints. With a version, it is stored too."""

    format_version: ClassVar[int | None] = None

    def to_dict(self) -> dict[str, Any]:
        version = {"format_version": self.format_version} if self.format_version else {}
        return to_json(version | self._json_fields())

    def _json_fields(self) -> dict[str, Any]:
        return dict(vars(self))


def to_json(value: Any) -> Any:
    """In JSON's own types. Paths become text, and a number that overflowed becomes None."""
    plain = msgspec.to_builtins(
        value, enc_hook=lambda v: v.item() if hasattr(v, "item") else str(v)
    )
    return json.loads(json.dumps(plain), parse_constant=lambda _: None)


def flattened(record: Any, kind: Any, prefix: str = "") -> dict[str, Any]:
    """The fields of a named tuple of this kind, all None if the tuple is."""
    return {prefix + name: getattr(record, name, None) for name in kind._fields}


def from_json[T](content: bytes | str, kind: type[T], origin: object, way_out: str) -> T:
    """A record that edgeopt stored, and that may since have been damaged or edited."""
    with explained(f"{origin} is damaged, or not edgeopt's", way_out):
        # Python's own parser, as msgspec's refuses the file names that are not UTF-8.
        record = json.loads(content, parse_float=_finite, parse_constant=_finite)
        if msgspec.convert(record.get("format_version") or record["version"], int) > 1:
            raise EdgeoptError(f"{origin} is from a newer edgeopt; upgrade edgeopt to read it.")
        return msgspec.convert(record, kind)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}")
    return value


def first_field(message: bytes, *numbers: int) -> Any:
    """Of a protobuf message whose schema would cost the import of TensorFlow, or is not at hand.

    Gives the nested field with these numbers as bytes, empty if unset, or as the bits of a number.
    """
    from google.protobuf import empty_pb2, unknown_fields

    for number in numbers:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        message = next((field.data for field in fields if field.field_number == number), b"")
    return message
