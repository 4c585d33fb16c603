"""The data sets that are known by name."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.idx import read_idx_folder
from edgeopt.errors import EdgeoptError, brief

NAMES = ("digits", "fashion-mnist", "mnist", "cifar10")
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def known_name(source: object) -> str | None:
    """The data set that `source` names, if any. A `Path` or `./mnist` is never a name."""
    name = source.lower().replace("_", "-") if isinstance(source, str) else None
    return name if name in NAMES else None


def load_named(name: str) -> Dataset:
    if name == "digits":
        return _digits()
    if name == "fashion-mnist" and DEBIAN_FASHION_MNIST.is_dir():
        return read_idx_folder(DEBIAN_FASHION_MNIST, name)
    return _through_keras(name)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    # scikit-learn gives no test part; a fixed one keeps accuracies comparable across seeds.
    test = np.arange(len(x)) % 5 == 0
    return Dataset("digits", x[~test], y[~test], x[test], y[test])


def _through_keras(name: str) -> Dataset:
    import keras

    try:
        with redirect_stdout(sys.stderr):  # Keras draws its download bar on stdout
            train, test = getattr(keras.datasets, name.replace("-", "_")).load_data()
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise EdgeoptError(
            f"could not download {name} ({brief(error)}); check the connection, or give --data "
            "a local copy (an .npz file or a folder of IDX files), or use --data digits."
        ) from error
    return Dataset(name, *train, *test)
