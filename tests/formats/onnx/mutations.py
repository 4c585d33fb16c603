"""Damaged copies of the ONNX fixtures, for `tools/fuzz_models.py`."""

import shutil
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

import edgeopt
from tests.formats.onnx.models import FIXTURES

INTEGERS = [-(2**63), -(10**9), -5, -2, -1, 0, 1, 2, 3, 4, 7, 10**9, 2**40, 2**63 - 1]
FLOATS = [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-40, 0.5, 3e38]
TEXTS = ["", "SAME_UPPER", "SAME_LOWER", "VALID", "linear", "reflect", "a\nb"]
OPERATORS = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})


def damaged(random, folder):
    source = random.choice(sorted(FIXTURES.glob("*.onnx")))
    for data in FIXTURES.glob(f"{source.name}.data"):
        shutil.copy(data, folder)
    model = onnx.load(source, load_external_data=False)
    if random.random() < 0.25:
        content = bytearray(model.SerializeToString())
        for _ in range(random.randint(1, 3)):
            content[random.randrange(len(content))] = random.randrange(256)
    else:
        for _ in range(random.randint(1, 2)):
            mutate = random.choice([_attribute, _attribute, _constant, _field, _wiring])
            with suppress(IndexError):  # the first mutation left nothing to choose from
                mutate(random, model)
        content = model.SerializeToString()
    (folder / source.name).write_bytes(content)
    return folder / source.name


def export_and_compare(path, folder):
    """Verification already compares with ONNX Runtime, on the damaged file itself."""
    edgeopt.inspect(path)
    edgeopt.export(path, folder)


def _attribute(random, model):
    """Sets any attribute that the operator knows, present or not."""
    node = random.choice(model.graph.node)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    name = random.choice(sorted(known) or ["axis"])
    old = [each for each in node.attribute if each.name == name]
    integers = list(old[0].ints if old else ()) or [1] * random.randint(1, 4)
    integers[random.randrange(len(integers))] = random.choice(INTEGERS)
    values = {
        "INT": random.choice(INTEGERS),
        "INTS": integers,
        "FLOAT": random.choice(FLOATS),
        "STRING": random.choice(TEXTS),
    }
    kind = known[name].type.name if name in known and random.random() < 0.9 else None
    for each in old:
        node.attribute.remove(each)
    value = values.get(kind, random.choice(list(values.values())))
    node.attribute.append(helper.make_attribute(name, value))


def _constant(random, model):
    held = [each.t for node in model.graph.node for each in node.attribute if each.HasField("t")]
    tensor = random.choice([*model.graph.initializer, *held])
    try:
        array = numpy_helper.to_array(tensor).copy()
    except Exception:  # external, or damaged already
        return
    if array.size and random.random() < 0.7:
        values = FLOATS if array.dtype.kind == "f" else INTEGERS
        array.flat[random.randrange(array.size)] = np.array(random.choice(values)).astype(
            array.dtype
        )
    else:
        flat = array.ravel()
        array = random.choice([flat, flat[:0], flat[:1], array[None], array.T, array.astype(float)])
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _wiring(random, model):
    node = random.choice(model.graph.node)
    names = ["", *(name for each in model.graph.node for name in (*each.input, *each.output))]
    ports = random.choice([node.input, node.input, node.output])
    action = random.randrange(5)
    if action == 0:
        node.op_type = random.choice(OPERATORS)
    elif action == 1:
        node.op_type = random.choice(model.graph.node).op_type
    elif action == 2 or not ports:
        ports.append(random.choice(names))
    else:
        at = random.randrange(len(ports))
        ports[at : at + 1] = [random.choice(names)] if action == 3 else []


def _field(random, model):
    """Clears or changes any field of any message."""
    places, pending = [], [model]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            places.append((message, field.name, value))
            if field.message_type and field.name not in ("metadata_props", "value_info"):
                pending += [value] if hasattr(value, "ListFields") else value
    message, name, value = random.choice(places)
    choices = {
        int: INTEGERS + list(range(24)),
        float: FLOATS,
        str: [*TEXTS, "../x", "-1", "9" * 12],
    }
    try:
        if type(value) in choices:
            setattr(message, name, random.choice(choices[type(value)]))
        elif hasattr(value, "append") and random.random() < 0.7:
            value.append(random.choice(value))
        else:
            message.ClearField(name)
    except ValueError:  # outside the field's range
        message.ClearField(name)
