import zipfile

import numpy as np
import pytest

from edgeopt.archives import check_archive
from edgeopt.errors import EdgeoptError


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
