"""Checking the files that users hand in, and putting ours in place whole."""

import hashlib
import json
import stat
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.errors import EdgeoptError, UsageError, explained

# Leading bytes -> kind. TFLite's mark follows a four-byte offset and is checked apart.
_SIGNATURES = {
    b"\x89HDF\r\n\x1a\n": "hdf5",
    b"PK\x03\x04": "zip",
    b"\x93NUMPY": "npy",
    b"\x08": "onnx",  # protobuf field 1, ir_version
}
KIND_NAMES = {
    "hdf5": "an HDF5 file",
    "zip": "a zip archive (.keras or .npz)",
    "npy": "a NumPy array",
    "onnx": "an ONNX model",
    "tflite": "a TFLite model",
    "folder": "a folder",
    "unknown": "not a kind of file that edgeopt knows",
}
_NO_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "not enough space")
# Zeros pack a thousandfold, in honest files too, so a ratio alone would refuse sparse arrays.
ALWAYS_ALLOWED_BYTES = 1 << 30
MOST_UNPACKING_RATIO = 100


@contextmanager
def reading_from(path: Path) -> Iterator[None]:
    """Turns the system's refusal to read `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        raise EdgeoptError(
            f"cannot read {error.filename or path} ({error.strerror or error}); check the path and "
            "its permissions."
        ) from error


def undamaged(path: object) -> AbstractContextManager[None]:
    """Around a library's parsing of a user's file."""
    return explained(f"{path} is truncated or damaged", "copy, save or download it again")


def require_kind(path: Path, kinds: Iterable[str], wanted: str) -> str:
    """The kind of `path`, told from its content. Anything but `kinds` is an error."""
    with reading_from(path):
        kind = kind_of(path)
    if kind not in kinds:
        raise EdgeoptError(f"{path} is {KIND_NAMES[kind]}; expected {wanted}.")
    return kind


def kind_of(path: Path) -> str:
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


def is_one_of(target: Path, paths: Iterable[Path | None]) -> bool:
    for path in filter(None, paths):
        with suppress(OSError, ValueError):  # one of them does not exist
            if target.samefile(path):
                return True
    return False


def require_writable(
    folder: Path, names: Iterable[str], inputs: Sequence[Path | None], *, force: bool = False
) -> None:
    """Fails now, not after the work, if these files could not be put in `folder`."""
    for target in (folder / name for name in names):
        if is_one_of(target, inputs):
            raise UsageError(f"writing {target} would overwrite an input; choose another -o.")
        if target.is_dir():
            raise UsageError(f"{target} is a folder, where a file goes; choose another -o.")
        # Renaming over a file takes no permission to write to it.
        if not force and target.exists() and not target.stat().st_mode & stat.S_IWUSR:
            raise EdgeoptError(
                f"{target} is read-only; choose another -o, or add --force to replace it."
            )
    # Tried in the nearest folder that exists, so that a failed run leaves no empty one.
    with staging(next(path for path in (folder, *folder.absolute().parents) if path.exists())):
        pass


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`, from which finished files can be renamed into place."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, where a folder is needed; choose another -o.")
    try:
        with _scratch_in(folder) as scratch:
            yield Path(scratch)
    except Exception as error:
        if cause := lack_of_room(error):
            raise NoRoomError(cause, folder) from error
        raise


def _scratch_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Windows cannot remove a file that a runtime still has open.
        return tempfile.TemporaryDirectory("", ".edgeopt-", folder, ignore_cleanup_errors=True)
    except OSError as error:
        raise UsageError(
            f"cannot write in {folder} ({error.strerror}); choose another -o."
        ) from error


class NoRoomError(EdgeoptError):
    """A full disk. Compilers and converters also write to the system's temporary folder."""

    def __init__(self, cause: str, folder: Path | None = None) -> None:
        super().__init__(cause, folder)

    def __str__(self) -> str:
        cause, folder = self.args
        return (
            f"cannot write: {cause.lower()}. Earlier files are whole; make room for "
            f"{folder or 'the output'} and in the temporary folder ($TMPDIR), and run it again."
        )


def lack_of_room(error: BaseException) -> str | None:
    """The system's words for it, if behind `error`. Native code passes on no error number."""
    cause = next((words for words in _NO_ROOM if words.lower() in str(error).lower()), None)
    earlier = error.__cause__ or error.__context__
    return cause or (lack_of_room(earlier) if earlier else None)


def put_in_place(drafts: Sequence[Path], folder: Path) -> None:
    """Renames files that belong together into `folder`, in order. Ctrl-C does not stop halfway."""
    with ExitStack() as renames:
        for draft in reversed(drafts):
            renames.callback(draft.replace, folder / draft.name)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` only if the block succeeds."""
    with staging(target.parent) as scratch:
        yield scratch / target.name
        put_in_place([scratch / target.name], target.parent)


def write_json(path: Path, record: Any) -> None:
    path.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def as_path(value: object) -> Path | None:
    """None for a model or a recipe that is given in memory."""
    return Path(value) if isinstance(value, str | PathLike) else None


def check_archive(path: Path) -> None:
    """Reads only the archive's directory: `zipfile` cuts each member off at its listed size."""
    with undamaged(path), zipfile.ZipFile(path) as archive:
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))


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
