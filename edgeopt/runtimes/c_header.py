"""The description of a generated C model that its header holds."""

import json
import math
import re
from pathlib import Path
from typing import Any

from edgeopt.errors import EdgeoptError

NEWEST_HEADER = 1
_DTYPES = {"float": "float32", "double": "float64"}


def describe(path: Path) -> dict[str, Any]:
    """What the header beside a generated file says about it."""
    source, header = path.with_suffix(".c"), path.with_suffix(".h")
    for each in source, header:
        if not each.is_file():
            raise EdgeoptError(f"{each} does not exist; a C export is a .c and a .h together.")
    text = header.read_text(encoding="ascii", errors="replace")
    found = re.search(r"For edgeopt\.load: (\{.*\}) \*/", text)
    if not found:
        raise EdgeoptError(
            f"{header} is truncated, or not from `edgeopt fuse-export --format c`; export it again."
        )
    try:
        description = json.loads(found[1])
        if description["version"] > NEWEST_HEADER:
            raise EdgeoptError(f"{header} is from a newer edgeopt; upgrade to load it.")
        if not (_is_well_formed(description) and _agrees_with(text, description)):
            raise ValueError("the description does not fit the declarations")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgeoptError(f"{header} is damaged; export it again.") from error
    return description


def _is_well_formed(description: dict[str, Any]) -> bool:
    kinds = {"workspace_bytes": int, "bn_ops": int, "fused": bool, "target": str, "ops": list}
    ports = description["inputs"] + description["outputs"]
    return (
        all(type(description[key]) is kind for key, kind in kinds.items())
        and bool(re.fullmatch(r"\w+", description["prefix"], re.ASCII))
        and all(isinstance(name, str) and isinstance(shape, list) for name, shape, _ in ports)
        and all(type(size) is int and size >= 0 for _, shape, _ in ports for size in shape)
    )


def _agrees_with(header: str, description: dict[str, Any]) -> bool:
    """Buffers are sized by the description, so a wrong one would let the model overrun them."""
    prefix = description["prefix"]
    macros = dict(re.findall(rf"^#define {prefix.upper()}_(\w+) (\d+)", header, re.MULTILINE))
    (parameters,) = re.findall(rf"^void {prefix}_run\((.*), void \*workspace\)", header, re.M)
    declared = [
        (bool(const), _DTYPES.get(ctype, ctype[:-2]), int(macros[f"{name.upper()}_SIZE"]))
        for const, ctype, name in re.findall(r"(const )?(\w+) \*(\w+)", parameters)
    ]
    described = [
        (side == "inputs", dtype, math.prod(shape))
        for side in ("inputs", "outputs")
        for _, shape, dtype in description[side]
    ]
    return (declared, int(macros["WORKSPACE_BYTES"])) == (described, description["workspace_bytes"])
