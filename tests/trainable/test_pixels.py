"""An image reaches the model as its owner sees it."""

import numpy as np
import pytest
from PIL import Image

from blacksmith.common.errors import InputError
from tests.pictures import grey, read, write_folder


def deep(dtype, low, high):
    return lambda pixels: Image.fromarray((low + pixels * (high - low)).round(6).astype(dtype))


def ink(colour):
    def draw(pixels):
        image = Image.new("RGBA", (8, 8), (colour,) * 3)
        image.putalpha(grey(pixels))
        return image

    return draw


def pixels_of(folder, **keys):
    return read("folder", folder, **keys)[0].train.images.astype(int)


@pytest.fixture
def plain(tmp_path):
    write_folder(tmp_path / "plain")
    return pixels_of(tmp_path / "plain")


@pytest.mark.parametrize(
    "draw",
    [
        deep(np.float32, 0, 1),
        deep(np.float32, 0, 255),
        deep(np.int32, 0, 65535),
        deep(np.uint16, 0, 65535),
    ],
)
def test_deep_images_are_scaled_to_bytes(tmp_path, plain, draw):
    write_folder(tmp_path / "deep", suffix="tif", draw=draw)
    assert np.abs(pixels_of(tmp_path / "deep") - plain).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.float32, -1, 1), (np.float32, 0, 1.5), (np.uint16, 0, 4095), (np.int32, 0, 10**6)],
)
def test_an_unusual_range_must_be_stated(tmp_path, plain, dtype, low, high):
    write_folder(tmp_path / "deep", suffix="tif", draw=deep(dtype, low, high))
    with pytest.raises(InputError, match=r"data\.pixel_range"):
        pixels_of(tmp_path / "deep")
    assert np.abs(pixels_of(tmp_path / "deep", pixel_range=[low, high]) - plain).max() <= 1


def test_a_transparent_drawing_is_kept_whatever_its_ink(tmp_path, plain):
    write_folder(tmp_path / "black", draw=ink(0))
    write_folder(tmp_path / "white", draw=ink(255))
    assert np.array_equal(pixels_of(tmp_path / "black"), 255 - plain)
    assert np.array_equal(pixels_of(tmp_path / "white"), plain)
    assert pixels_of(tmp_path / "black", background=100).max() == 100


def test_a_palette_s_transparent_colour(tmp_path, plain):
    def on_clear_black(pixels):
        """Opaque pixels are black, but for those that tell the images apart."""
        image = Image.fromarray(np.rint(255 * pixels).astype(np.uint8))
        image.putpalette([level % 255 for level in range(256) for _ in range(3)])
        return image

    write_folder(tmp_path / "palette", draw=on_clear_black, transparency=0)
    assert np.array_equal(pixels_of(tmp_path / "palette"), np.where(plain == 0, 255, plain % 255))
