import numpy as np
import pytest
from PIL import Image

from edgeopt.data.dataset import Reading
from edgeopt.data.loading import load_data, load_inputs
from edgeopt.errors import EdgeoptError
from edgeopt.runtimes.base import Spec


def save(path, colour, mode="L", size=(6, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def test_classes_by_folder_with_the_usual_litter(tmp_path):
    save(tmp_path / "car" / "a.PNG", 10)
    save(tmp_path / "car" / "more" / "b.bmp", 20, size=(12, 12))
    save(tmp_path / "train" / "c.png", 30)
    for litter in (".DS_Store", "._a.png", "Thumbs.db"):
        (tmp_path / "car" / litter).write_text("x")
    data = load_data(tmp_path)
    assert data.x_train.shape == (3, 4, 6, 1)
    assert data.x_train[:, 0, 0, 0].tolist() == [10, 20, 30]
    assert data.y_train.tolist() == ["car", "car", "train"]
    skipped, resized = data.notes
    assert "Thumbs.db" in skipped
    assert "1 images to 4x6" in resized


def test_a_test_part_colours_and_a_given_size(tmp_path):
    save(tmp_path / "train" / "a" / "1.png", (1, 2, 3), "RGB")
    save(tmp_path / "train" / "b" / "1.png", (0, 0, 0, 0), "RGBA")
    save(tmp_path / "test" / "b" / "1.png", 9)
    data = load_data(tmp_path, Reading(image_size=(2, 3)))
    assert data.x_train[:, 1, 2].tolist() == [[1, 2, 3], [255, 255, 255]]
    assert (data.x_test.shape, data.y_test.tolist()) == ((1, 2, 3, 3), ["b"])


def test_turned_photos_and_deep_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "photos" / "1.jpg", 9, exif=exif)
    assert load_data(tmp_path / "photos").x_train.shape == (1, 6, 4, 1)
    save(tmp_path / "thermal" / "1.png", 40_000, "I;16")
    assert load_data(tmp_path / "thermal").x_train.max() == 40_000


def test_images_are_read_at_a_models_size(tmp_path):
    save(tmp_path / "1.png", (9, 9, 9), "RGB")
    [x] = load_inputs(tmp_path, [Spec("input", (None, 8, 8, 1), np.dtype("float32"))], 5)
    np.testing.assert_array_equal(x, np.full((1, 8, 8, 1), 9, "float32"), strict=True)


def test_a_damaged_image_is_named(tmp_path):
    save(tmp_path / "a" / "1.png", 0)
    (tmp_path / "a" / "2.png").write_text("not an image")
    with pytest.raises(EdgeoptError, match=r"2\.png cannot be read as an image"):
        load_data(tmp_path)
