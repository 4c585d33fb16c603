import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from edgeopt.data import arrays
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError

X = np.arange(24, dtype=np.int16).reshape(6, 4)
Y = np.array([0, 1, 0, 1, 0, 1])


def test_digits_has_raw_pixels_and_a_test_part():
    digits = load_data("digits")
    assert (digits.x_train.shape, digits.x_test.shape) == ((1437, 64), (360, 64))
    assert digits.x_train.max() == 16
    assert set(digits.y_test) == set(range(10))
    assert load_data(digits) is digits


@pytest.mark.parametrize("keys", ["x y", "X y", "X_train Y_Train", "x_train y_train X_test y_test"])
def test_npz_keys_in_any_case(tmp_path, keys):
    arrays = dict(zip(keys.split(), (X, Y, X[:2], Y[:2]), strict=False))
    np.savez_compressed(tmp_path / "d.npz", **arrays, unused=np.array([{}]))
    data = load_data(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.x_train, X, strict=True)
    np.testing.assert_array_equal(data.y_train, Y, strict=True)
    assert (data.x_test is not None) == (len(arrays) == 4)


def test_unlabelled_sources(tmp_path):
    np.savez(tmp_path / "d.npz", x=X)
    np.save(tmp_path / "d.npy", X)
    for source in (tmp_path / "d.npz", str(tmp_path / "d.npy"), X, X.tolist(), {"x": X}):
        data = load_data(source)
        np.testing.assert_array_equal(data.x_train, X)
        assert data.y_train is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X}, "holds 'arr_0'; expected arrays named x and y"),
        ({"x": X, "X_train": X}, "both 'x' and 'X_train'"),
        ({"x": X, "y": Y[:5]}, "6 samples but 5 labels"),
        ({"x": X, "y": Y, "y_test": Y}, "no test samples"),
        ({"x": X, "x_test": X[:, :3]}, r"\(4,\) but test samples of shape \(3,\)"),
        ({"x": X[:0]}, "one or more rows"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": X.astype(complex)}, "real numbers"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
    ],
)
def test_bad_npz_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(EdgeoptError, match=message):
        load_data(tmp_path / "d.npz")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_every_truncation_is_refused(tmp_path, save):
    buffer = io.BytesIO()
    save(buffer, X) if save is np.save else save(buffer, x=X)
    for length in range(8, buffer.tell(), 7):
        (tmp_path / "cut").write_bytes(buffer.getvalue()[:length])
        with pytest.raises(EdgeoptError, match="truncated"):
            load_data(tmp_path / "cut")


def test_a_huge_declared_shape_is_refused(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(EdgeoptError, match="damaged"):
        load_data(tmp_path / "d.npz")


def test_missing_and_wrong_kinds(tmp_path):
    (tmp_path / "t.md").write_text("some words")
    with pytest.raises(EdgeoptError, match=r"does not exist.*fashion-mnist"):
        load_data("fashion")
    with pytest.raises(EdgeoptError, match="expected data"):
        load_data(tmp_path / "t.md")
    with pytest.raises(EdgeoptError, match="no train-images"):
        load_data(tmp_path)


@pytest.mark.parametrize("name", ["mnist", "cifar10", "fashion_mnist"])
def test_names_go_through_keras(monkeypatch, tmp_path, name):
    import keras

    def offline():
        raise Exception("URL fetch failure\nno route")

    monkeypatch.setattr(arrays, "DEBIAN_FASHION_MNIST", tmp_path / "absent")
    monkeypatch.setattr(getattr(keras.datasets, name), "load_data", lambda: ((X, Y), (X + 1, Y)))
    np.testing.assert_array_equal(load_data(name).x_test, X + 1)
    monkeypatch.setattr(getattr(keras.datasets, name), "load_data", offline)
    with pytest.raises(EdgeoptError, match=r"could not download.*failure no route.*local copy"):
        load_data(name)


def test_loading_leaves_tensorflow_alone(tmp_path):
    np.savez(tmp_path / "d.npz", x=X)
    code = (
        "import sys; from edgeopt.data.loading import load_data;"
        "load_data('digits'); load_data('d.npz'); print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"
