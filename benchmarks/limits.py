"""What one core of this machine can do at best, measured by two small C loops."""

import ctypes
import time
from functools import cache

import numpy as np

from benchmarks.common import WORK
from edgeopt.runtimes.compiler import build_library

PROBES = """
#include <stddef.h>
#ifdef __AVX512F__
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float vector __attribute__((vector_size(BYTES)));
#define EACH(step) step(0) step(1) step(2) step(3) step(4) step(5) \\
                   step(6) step(7) step(8) step(9) step(10) step(11)
#define START(i) vector a##i = data[i];
#define READ(i) a##i += at[i];
#define MULTIPLY(i) a##i = a##i * factor + term;
#define FINISH(i) data[0] += a##i;

size_t read_bytes(vector *data, size_t bytes, size_t turns) {
  const size_t count = bytes / BYTES / 12 * 12;
  EACH(START)
  for (size_t turn = 0; turn < turns; turn++)
    for (const vector *at = data; at < data + count; at += 12) { EACH(READ) }
  EACH(FINISH)
  return count * BYTES * turns;
}

size_t multiply_adds(vector *data, size_t bytes, size_t turns) {
  const vector factor = data[12], term = data[13];
  EACH(START)
  for (size_t turn = 0; turn < turns * bytes / BYTES; turn++) { EACH(MULTIPLY) }
  EACH(FINISH)
  return turns * bytes / 4 * 12;
}
"""


@cache
def _library() -> ctypes.CDLL:
    (WORK / "limits.c").write_text(PROBES)
    build_library([WORK / "limits.c"], WORK / "limits.so")
    return ctypes.CDLL(str(WORK / "limits.so"))


def _best_rate(name: str, size: int) -> float:
    probe = getattr(_library(), name)
    probe.argtypes, probe.restype = (ctypes.c_void_p, *[ctypes.c_size_t] * 2), ctypes.c_size_t
    rates = []
    for _ in range(15):
        room = np.full(size + 64, 0, np.uint8)
        start = time.perf_counter()
        done = probe(room.ctypes.data + -room.ctypes.data % 64, size, 1 + 2**28 // size)
        rates.append(done / (time.perf_counter() - start))
    return max(rates)


def bandwidth(size: int) -> float:
    """Bytes a second, reading `size` bytes over and over: the speed of the cache they fit in."""
    return _best_rate("read_bytes", max(size, 16384))


@cache
def peak() -> float:
    """Multiply-adds a second."""
    return _best_rate("multiply_adds", 16384)
