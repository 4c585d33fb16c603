"""A damaged data file gives its true content or one clear error, and a bomb is not unpacked."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from edgeopt import files
from edgeopt.data.dataset import Reading
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import load_task
from tests.data.damaging import damaged_bytes, faults
from tests.data.test_idx import idx

X = np.random.default_rng(0).integers(0, 255, (24, 3, 4), np.uint8)
Y = np.arange(24, dtype=np.uint8) % 2
COLUMNS = {"a": X[:, 0, 0] / 4, "b": X[:, 0, 1], "state": ["on", "off"] * 12}


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx(tmp_path, suffix, pack):
    def case(chance):
        for name, array in ("images-idx3", X), ("labels-idx1", Y):
            content = pack(idx(array))
            match chance.randrange(3):
                case 0:
                    content = damaged_bytes(content, chance)
                case 1 if not suffix:
                    content = content[:2] + chance.randbytes(2) + content[4:]
            (tmp_path / f"train-{name}-ubyte{suffix}").write_bytes(content)
        data = load_data(tmp_path)
        assert data.x_train.shape == X.shape
        assert not suffix or np.array_equal(data.x_train, X)  # only gzip has a checksum
        load_task(Recipe(), data)

    assert not faults(case)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    content = written(lambda file: save(file, x=X, y=Y))

    def case(chance):
        (tmp_path / "d.npz").write_bytes(damaged_bytes(content, chance))
        data = load_data(tmp_path / "d.npz")
        assert np.array_equal(data.x_train, X)
        assert data.y_train is None or np.array_equal(data.y_train, Y)

    assert not faults(case)


@pytest.mark.filterwarnings("ignore")
def test_npy_alone_and_in_a_sound_archive(tmp_path):
    content = written(lambda file: np.save(file, X))

    def case(chance):
        damaged, path = damaged_bytes(content, chance), tmp_path / "d"
        path.write_bytes(damaged)
        if chance.random() < 0.5:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("x.npy", damaged)
        assert load_data(path).x_train.size == X.size

    assert not faults(case)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_tables(tmp_path, suffix):
    table, path = pa.table(COLUMNS), tmp_path / f"t{suffix}"
    content = written(lambda file: parquet.write_table(table, file))
    if suffix == ".csv":
        content = table.to_pandas().to_csv(index=False).encode()

    def case(chance):
        path.write_bytes(damaged_bytes(content, chance))
        assert np.isfinite(load_task(Recipe(target="state"), path).train.x).all()

    assert not faults(case)


@pytest.mark.filterwarnings("ignore")
def test_images(tmp_path):
    image = Image.fromarray(X.reshape(8, 12, 3))
    kinds = "png", "jpeg", "bmp", "gif", "tiff", "webp", "ppm"
    contents = [written(lambda file, kind=kind: image.save(file, kind)) for kind in kinds]

    def case(chance):
        (tmp_path / "a.png").write_bytes(damaged_bytes(chance.choice(contents), chance))
        assert load_data(tmp_path, Reading(image_size=(4, 4))).x_train.shape[:3] == (1, 4, 4)

    assert not faults(case)


def test_a_gzip_bomb_is_refused_by_its_header(tmp_path):
    header = struct.pack(">HBB3I", 0, 0x08, 3, 4096, 1024, 1024)
    bomb = gzip.compress(header) + 4096 * gzip.compress(bytes(2**20))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(bomb)
    with pytest.raises(EdgeoptError, match=r"unpacks to 4\.0 GiB"):
        load_data(tmp_path)


def test_an_array_that_only_declares_its_size(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(EdgeoptError, match="truncated or damaged"):
        load_data(tmp_path / "x.npy")


def test_a_header_that_declares_too_little_does_not_hide_the_checksum(tmp_path):
    content = written(lambda file: np.savez(file, x=np.ones((9000, 4))))
    (tmp_path / "d.npz").write_bytes(content.replace(b"(9000, 4)", b"(1000, 4)"))
    with pytest.raises(EdgeoptError, match="damaged"):
        load_data(tmp_path / "d.npz")


@pytest.mark.parametrize("kind", ["npz", "rows", "text", "image"])
def test_other_bombs(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2**20)
    path = tmp_path / ("d.npz" if kind == "npz" else "d.parquet")
    if kind == "npz":
        np.savez_compressed(path, x=np.zeros(2**20))
    elif kind == "image":
        Image.new("1", (4000, 4000)).save(tmp_path / "a.png")
        path = tmp_path
    else:
        column = np.zeros(2**21, bool) if kind == "rows" else ["x" * 1000] * 8000
        parquet.write_table(pa.table({"a": column}), path)
    with pytest.raises(EdgeoptError, match="over 100 times its size"):
        load_data(path)


def test_a_link_back_up_does_not_repeat_images(tmp_path):
    (tmp_path / "cat").mkdir()
    Image.fromarray(X[0]).save(tmp_path / "cat" / "a.png")
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    assert len(load_data(tmp_path).x_train) == 1
