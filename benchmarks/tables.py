"""A made-up table of sensor readings."""

from pathlib import Path

import numpy as np

FEATURES = 16


def write_csv(path: Path, rows: int) -> None:
    import pyarrow as pa
    from pyarrow import csv

    x = np.random.default_rng(0).standard_normal((FEATURES, rows)).round(4)
    labels = np.array(["idle", "running", "worn"])[x[:3].argmax(axis=0)]
    columns = {f"sensor_{place}": column for place, column in enumerate(x)}
    csv.write_csv(pa.table({"id": np.arange(rows), **columns, "state": labels}), path)
