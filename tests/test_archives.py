import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from edgeopt.data.card import ModelCard, card_of
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError
from edgeopt.files import check_archive
from edgeopt.formats.keras.stored import describe_file


def test_the_listed_size_decides_and_zeros_are_no_bomb(tmp_path):
    path = tmp_path / "zeros.npz"
    np.savez_compressed(path, x=np.zeros(80 << 20, np.uint8))
    check_archive(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("y.npy", b"")
        archive.getinfo("y.npy").file_size = 1 << 40
    with pytest.raises(EdgeoptError, match=r"unpacks to 1,048,656 MB.*without compression"):
        check_archive(path)


def test_a_truncated_archive_is_named_as_such(tmp_path):
    path = tmp_path / "cut.npz"
    path.write_bytes(b"PK\x03\x04" + bytes(40))
    with pytest.raises(EdgeoptError, match="truncated or damaged"):
        check_archive(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize(
    "member", ["x.npy", "config.json", "model.weights.h5", "training_rows.bin"]
)
def test_a_member_that_lies_about_its_size_is_not_unpacked(member, method, tmp_path):
    parts = {
        "metadata.json": '{"keras_version": "3.16.0"}',
        "config.json": '{"class_name": "Sequential"}',
        "edgeopt.json": json.dumps(ModelCard("regression").to_dict()),
        "model.weights.h5": "",
    }
    with zipfile.ZipFile(path := tmp_path / "liar.zip", "w", method, compresslevel=1) as archive:
        for name, content in (parts | {member: bytes(32 << 20)}).items():
            archive.writestr(name, content)
        archive.getinfo(member).file_size = 1000
    read = {"x.npy": load_data, "training_rows.bin": card_of}.get(member, describe_file)
    tracemalloc.start()
    try:
        with pytest.raises(EdgeoptError, match="damaged"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
