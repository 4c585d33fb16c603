"""Seeded damage to bytes and to JSON records, and a runner that caps each case's time and memory.

EDGEOPT_FUZZ_CASES sets the number of cases for each reader.
"""

import copy
import json
import os
import random
import re
import signal
import sys
from contextlib import contextmanager

from edgeopt.errors import EdgeoptError

CASES = int(os.environ.get("EDGEOPT_FUZZ_CASES", 60))
SECONDS, SPARE_BYTES = 30, 3 << 30
ODD_VALUES = [
    *(None, True, False, 0, -1, 2, 10**9, 10**400, 0.5, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "7", "a\0b", "\ud800", "~nobody-here/x", "x" * 5000, "100000x100000", "a\nb"),
    *([], [[]], [None], [0], [-1, 2], ["x", "x"], [10**9, 10**9], {}, {"x": 1}),
]
_ODD_BYTES = [
    b"\xff" * 4,
    b"\0" * 4,
    b"\x7f\xff\xff\xff",
    b"9" * 12,
    b"[" * 3000,
    *b'" \n ,'.split(b" "),
]


def damaged_bytes(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 5))):
        size = len(content)
        # Headers and directories are at the ends.
        at = max(
            0,
            chance.choice(
                (chance.randint(0, size), chance.randint(0, 128), size - chance.randint(0, 200))
            ),
        )
        odd = chance.choice(_ODD_BYTES)
        match chance.randrange(7):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + chance.randint(1, 8)]
            case 2:
                content[at:at] = odd
            case 3:
                content[at : at + len(odd)] = odd
            case 4 if at < size:
                content[at] ^= 1 << chance.randrange(8)
            case _:
                content[at : at + 1] = chance.randbytes(1)
    return bytes(content)


def damaged_record(record, chance):
    """With one value, at any depth, removed or replaced."""
    parent = record = copy.deepcopy(record)
    while True:
        key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and chance.random() < 0.7):
            break
        parent = parent[key]
    if chance.random() < 0.15:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD_VALUES)
    return record


def damaged_json(content, chance):
    if chance.random() < 0.3:
        return damaged_bytes(content, chance)
    return json.dumps(damaged_record(json.loads(content), chance)).encode()


def faults(case):
    """Each kind of outcome of `case(chance)` that is neither a result nor a clear error."""
    found = {}
    for seed in range(CASES):
        try:
            with _capped():
                case(random.Random(seed))
        except EdgeoptError as error:
            if "\n" in str(error) or not re.search("; | must | with --", str(error)):  # a way out
                found.setdefault("an unclear message", f"seed {seed}: {str(error)[:300]}")
        except Exception as error:
            kind = f"{type(error).__name__}: {str(error)[:25]}"
            found.setdefault(kind, f"seed {seed}: {str(error)[:300]}")
    return "\n".join(f"{kind} ({example})" for kind, example in found.items())


class TooSlow(Exception):
    pass


@contextmanager
def _capped():
    if sys.platform != "linux":
        yield
        return
    import resource

    import psutil

    def expire(*_):
        raise TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGALRM, expire)
    room = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
    signal.alarm(SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
