"""Folders of images: a subfolder for each class, perhaps within train/ and test/."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edgeopt.data.dataset import Dataset, Reading, require_loadable, require_unpackable
from edgeopt.errors import EdgeoptError, explained

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


def read_image_folder(folder: Path, reading: Reading) -> Dataset:
    """Samples are (height, width, channels), with the files' own pixel values."""
    notes: list[str] = []
    parts = [_labelled_files(part, notes) for part in _part_folders(folder, notes)]
    if not parts[0]:
        raise EdgeoptError(
            f"the folder {folder} has no train-images-idx3-ubyte and no images; give a folder of "
            "IDX files, or one with a subfolder of images for each class."
        )
    # Only training images choose the size and the channels.
    sizes, modes = zip(*map(_size_and_mode, parts[0]), strict=True)
    stored = sum(path.stat().st_size for path in parts[0])
    require_unpackable(sum(map(math.prod, sizes)), stored, f"the folder {folder}")
    height, width = reading.image_size or Counter(sizes).most_common(1)[0][0]
    channels = reading.image_channels or (1 if all(map(_is_grey, modes)) else 3)
    if resized := sum(size != (height, width) for size in sizes):
        notes.append(f"Resized {resized:,} images to {height}x{width}; --image-size sets that.")
    deep = channels == 1 and any(mode[0] in "IF" for mode in modes)  # more than 8 bits
    count = sum(map(len, parts))
    require_loadable(
        4 * count * height * width * channels,
        f"{folder}, with {count:,} images of {height}x{width} (--image-size shrinks them),",
    )
    arrays: list[np.ndarray | None] = []
    for files in filter(None, parts):
        x = np.empty((len(files), height, width, channels), np.float32 if deep else np.uint8)
        for row, path in enumerate(files):
            x[row] = _pixels(path, x.shape[1:], "F" if deep else "L" if channels == 1 else "RGB")
        arrays += [x, np.array(list(files.values())) if all(files.values()) else None]
    x_train, y_train, x_test, y_test = [*arrays, None, None][:4]
    assert x_train is not None
    return Dataset(str(folder), x_train, y_train, x_test, y_test, notes=tuple(notes))


def _part_folders(folder: Path, notes: list[str]) -> list[Path]:
    inner = {path.name.lower(): path for path in _visible(folder) if path.is_dir()}
    train = next((inner[name] for name in _TRAIN if name in inner), None)
    if train is None or not any(path.is_dir() for path in _visible(train)):
        return [folder]  # "train" may be a class, beside "car"
    parts = [train, *[inner[name] for name in _HELD_OUT if name in inner][:1]]
    notes += [f"The folder {path} was not used." for path in inner.values() if path not in parts]
    return parts


def _labelled_files(folder: Path, notes: list[str]) -> dict[Path, str]:
    """Each image's class, which is empty in a folder without classes."""
    entries = _visible(folder)
    found = {path: each.name for each in entries if each.is_dir() for path in _files_under(each)}
    loose = dict.fromkeys((path for path in entries if path.is_file()), "")
    images = {path: label for path, label in (found or loose).items() if _is_image(path)}
    if others := [path for path in found | loose if path not in images]:
        notes.append(f"Skipped {len(others):,} files that are not a class's images: {others[0]}.")
    return images


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*(above or [folder.parent.resolve()]), folder.resolve())
    for path in _visible(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:  # a link back up would repeat the images
            yield from _files_under(path, above)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _is_grey(mode: str) -> bool:
    return Image.getmodebase(mode) == "L"


def _size_and_mode(path: Path) -> tuple[tuple[int, int], str]:
    with _opened(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return image.size if turned else image.size[::-1], image.mode


def _pixels(path: Path, shape: tuple[int, ...], mode: str) -> np.ndarray:
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.has_transparency_data:  # as a viewer shows it
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        resized = image.convert(mode).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        return np.asarray(resized).reshape(shape)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    fault = f"{path} cannot be read as an image"
    with explained(fault, "replace or remove it"), Image.open(path) as image:
        yield image
