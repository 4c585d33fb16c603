"""Checking the files that users hand in, and putting ours in place whole."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeopt.errors import EdgeoptError, UsageError

# Leading bytes -> kind. TFLite's mark follows a four-byte offset and is checked apart.
_SIGNATURES = {
    b"\x89HDF\r\n\x1a\n": "hdf5",
    b"PK\x03\x04": "zip",
    b"\x93NUMPY": "npy",
    b"\x08": "onnx",  # protobuf field 1, ir_version
}
_KIND_NAMES = {
    "hdf5": "an HDF5 file",
    "zip": "a zip archive (.keras or .npz)",
    "npy": "a NumPy array",
    "onnx": "an ONNX model",
    "tflite": "a TFLite model",
    "folder": "a folder",
    "unknown": "not a kind of file that edgeopt knows",
}


def require_kind(path: Path, kinds: Iterable[str], wanted: str) -> str:
    """The kind of `path`, told from its content. Anything but `kinds` is an error."""
    kind = _kind_of(path)
    if kind not in kinds:
        raise EdgeoptError(f"{path} is {_KIND_NAMES[kind]}; expected {wanted}.")
    return kind


def _kind_of(path: Path) -> str:
    if path.is_dir():
        return "folder"
    if not path.exists():
        raise EdgeoptError(f"{path} does not exist; check the path.")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise EdgeoptError(f"{path} is empty; copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise EdgeoptError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`.")
    if head[4:8] == b"TFL3":
        return "tflite"
    return next((kind for mark, kind in _SIGNATURES.items() if head.startswith(mark)), "unknown")


def sha256(path: Path) -> str:
    """The hash of a file or, for a folder, of the sorted list of its files' hashes."""
    if path.is_dir():
        hashes = (sha256(member) for member in sorted(path.rglob("*")) if member.is_file())
        return hashlib.sha256("".join(hashes).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_overwrite(target: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if target.exists() and source.exists() and target.samefile(source):
            raise UsageError(f"writing {target} would overwrite an input; choose another -o.")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`, from which finished files can be renamed into place."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, where a folder is needed; choose another -o.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgeopt-", dir=folder) as scratch:
        yield Path(scratch)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` only if the block succeeds."""
    with staging(target.parent) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)
