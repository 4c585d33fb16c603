import gzip
import struct

import numpy as np
import pytest

from edgeopt.data.arrays import DEBIAN_FASHION_MNIST
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError

IMAGES = np.arange(60, dtype=np.uint8).reshape(5, 3, 4)
LABELS = np.arange(5, dtype=np.uint8)


def idx(array, type_code=0x08):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, type_code, array.ndim, *array.shape) + array.tobytes()
    )


@pytest.mark.parametrize("separator", "-.")
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_spellings(tmp_path, separator, suffix, pack):
    for part, rows in (("train", 5), ("t10k", 2)):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            name = f"{part}-{kind}{separator}idx{array.ndim}-ubyte{suffix}"
            (tmp_path / name).write_bytes(pack(idx(array[:rows])))
    data = load_data(tmp_path)
    np.testing.assert_array_equal(data.x_train, IMAGES, strict=True)
    np.testing.assert_array_equal(data.y_test, LABELS[:2], strict=True)


def test_wide_types_are_big_endian(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(IMAGES.astype(">f4"), 0x0D))
    np.testing.assert_array_equal(load_data(tmp_path).x_train, np.float32(IMAGES), strict=True)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_every_truncation_is_refused(tmp_path, suffix, pack):
    content = pack(idx(IMAGES))
    for length in range(len(content)):
        (tmp_path / f"train-images-idx3-ubyte{suffix}").write_bytes(content[:length])
        with pytest.raises(EdgeoptError, match="truncated or damaged"):
            load_data(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (struct.pack(">4I", 0x803, 2**32 - 1, 2**32 - 1, 28), "over the limit"),
        (b"<html>Not found</html>", "IDX header"),
        (idx(IMAGES) + b"more", "does not fit"),
    ],
)
def test_wrong_headers(tmp_path, content, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(EdgeoptError, match=message):
        load_data(tmp_path)


@pytest.mark.skipif(not DEBIAN_FASHION_MNIST.is_dir(), reason="needs dataset-fashion-mnist")
def test_real_fashion_mnist():
    data = load_data("fashion-mnist")
    assert (data.x_train.shape, data.x_test.shape) == ((60000, 28, 28), (10000, 28, 28))
    assert np.bincount(data.y_train).tolist() == [6000] * 10
