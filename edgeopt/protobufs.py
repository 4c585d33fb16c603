"""Protobuf messages whose schema is not at hand, or would cost the import of TensorFlow."""

from typing import Any

from google.protobuf import empty_pb2, unknown_fields


def first_field(message: bytes, *numbers: int) -> Any:
    """A nested field, by number: bytes, or the bits of a number. Empty bytes if it is not set."""
    for number in numbers:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        message = next((field.data for field in fields if field.field_number == number), b"")
    return message
