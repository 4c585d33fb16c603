"""A batch of 1,000 through `edgeopt.load`: the C export against ONNX Runtime."""

import time

import numpy as np

import edgeopt
from benchmarks.common import WORK, Targets, header, row, save_summary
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
    targets, shares = Targets(), {}
    header("model", "C's time over ONNX Runtime's")
    for name in (*DENSE, *CONV, *SHAPES):
        shares[name] = share(name)
        row(name, f"{shares[name]:.2f}")
    worst = max(shares, key=shares.__getitem__)
    measured = (
        f"{min(shares.values()):.2f} to {shares[worst]:.2f} of its time, at worst on `{worst}`"
    )
    targets.expect(shares[worst] <= 1, f"C takes no longer than ONNX Runtime (it takes {measured})")
    save_summary("batches", targets.summary())
    targets.finish()


if __name__ == "__main__":
    main()
