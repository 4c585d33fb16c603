"""Values that JSON cannot hold, in each of the ways that Keras 2 wrote them."""

from typing import Any


def decode(value: Any) -> Any:
    """Tuples and the ellipsis come back as themselves, arrays and shapes as lists."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items} | [*items],
        }:
            return tuple(decode(items))
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case (
            {"class_name": "__numpy__" | "__tensor__", "config": {"value": items}}
            | {"class_name": "TensorShape", "items": items}
            | {"type": "ndarray", "value": items}
        ):
            return items
    return {key: decode(item) for key, item in value.items()}
