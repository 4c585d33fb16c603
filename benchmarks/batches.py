"""A batch of 1,000 through `edgeopt.load`: the C export against ONNX Runtime."""

import time

import numpy as np

import edgeopt
from benchmarks.common import WORK, Targets
from benchmarks.models import CONV, DENSE, SHAPES, TRAINED, source
from benchmarks.stock import stock_file
from edgeopt.data.loading import load_inputs

ROWS = 1000


def share(name: str) -> float:
    """Our time over ONNX Runtime's, on the faster of the stock file and ours."""
    files = edgeopt.export(source(name), WORK / "ours", formats="c,onnx").files
    paths = [*(file.path for file in files), stock_file(source(name), "onnx")]
    times: dict = {edgeopt.load(path): [] for path in paths}
    specs = next(iter(times)).inputs
    x = np.random.default_rng(0).standard_normal((ROWS, *specs[0].shape[1:]), np.float32)
    if name in TRAINED:
        (x,) = load_inputs("fashion-mnist", specs, ROWS)
    for _ in range(9):
        for runner, seconds in times.items():
            start = time.perf_counter()
            runner(x)
            seconds.append(time.perf_counter() - start)
    ours, *peers = map(np.median, times.values())
    return ours / min(peers)


def main() -> None:
    targets = Targets()
    (best, _), *_, (worst, name) = sorted((share(name), name) for name in (*DENSE, *CONV, *SHAPES))
    text = f"C takes no longer than ONNX Runtime: {best:.2f} to {worst:.2f} (`{name}`) of its time"
    targets.expect(worst <= 1, text)
    targets.finish()


if __name__ == "__main__":
    main()
