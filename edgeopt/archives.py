"""Refusing an archive (.keras, .npz, HDF5) that would unpack to far more than its size."""

import sys
import zipfile
from pathlib import Path

from edgeopt.errors import EdgeoptError, brief

# Zeros pack a thousandfold, in honest files too, so a ratio alone would refuse sparse arrays.
ALWAYS_ALLOWED_BYTES = 1 << 30
MOST_UNPACKING_RATIO = 100


def check_archive(path: Path) -> None:
    """Reads only the archive's directory: `zipfile` cuts each member off at its listed size."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise EdgeoptError(
            f"{path} is truncated or damaged ({brief(error, 120)}); copy or download it again."
        ) from error
    check_unpacked_size(path, unpacked)


def unpacks_too_far(unpacked: int, stored: int) -> bool:
    return unpacked > ALWAYS_ALLOWED_BYTES + MOST_UNPACKING_RATIO * stored


def check_unpacked_size(path: Path, unpacked: int) -> None:
    if unpacks_too_far(unpacked, path.stat().st_size):
        raise EdgeoptError(
            f"{path} unpacks to {unpacked >> 20:,} MB, over {MOST_UNPACKING_RATIO} times its "
            "size; if it is genuine, save it without compression."
        )


def read_member(archive: zipfile.ZipFile, name: str, limit: int = sys.maxsize) -> bytes:
    """`ZipFile.read` would unpack a gigabyte at once before cutting it to the listed size."""
    with archive.open(name) as member:
        return member.read(min(archive.getinfo(name).file_size, limit))
