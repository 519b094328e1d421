"""Turns image files of any size and mode into one array of square RGB bytes."""

import io
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.pixels import PixelSurvey
from blacksmith.trainable.data.settings import LocalImages

MOST_GIB = 32  # of decoded images in one split
_SIDE_SAMPLE = 500
_WORD_LAYOUT = re.compile(r"(RGB[AX]?|LA);16([BLN])")


class Encoded(NamedTuple):
    """An image that has not been decoded yet: a file, or its bytes."""

    name: str  # says where the image is, in messages
    content: bytes | Path

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content


class Decoder:
    """Decodes all images of one data set to one size, by one rule for their pixels."""

    def __init__(self, splits: Sequence[Sequence[Encoded]], settings: LocalImages) -> None:
        """Take the images' size from the first split that has any."""
        self._side = settings.image_size or _usual_side(next(filter(None, splits)))
        _check_size(max(map(len, splits)), self._side, 3)
        survey = PixelSurvey()
        for file in chain(*splits):
            with _opened(file) as image:
                survey.add(file.name, image, _colour_words(file, image))
        self.rule = survey.rule(settings)

    def decode(self, files: Sequence[Encoded]) -> np.ndarray:
        """Scale each image's shorter side to the data's size, and keep the centre."""
        size = (self._side, self._side)
        images = np.empty((len(files), *size, 3), np.uint8)
        for row, file in enumerate(files):
            with _opened(file) as image:
                if (words := _colour_words(file, image)) is not None:
                    self.rule.put_colours(image, words)
                upright = self.rule.to_rgb(ImageOps.exif_transpose(image))
                images[row] = np.asarray(ImageOps.fit(upright, size, Image.Resampling.BILINEAR))
        return images


def resized(images: np.ndarray, side: int | None) -> np.ndarray:
    """Resize N×H×W×C bytes to squares of `side`, by default the shorter one, around the centre."""
    count, height, width, channels = images.shape
    side = side or min(height, width)
    if side == height == width:
        return images
    _check_size(count, side, channels)
    result = np.empty((count, side, side, channels), np.uint8)
    for row, pixels in enumerate(images):
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        fitted = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        result[row] = np.atleast_3d(np.asarray(fitted))
    return result


def _colour_words(file: Encoded, image: ImageFile) -> np.ndarray | None:
    """Return the H×W×3 values of an image with several 16-bit channels, and else None.

    Pillow keeps only their high bytes. Told the opposite byte order, it gives the low ones.
    """
    if not image.tile or not (layout := _WORD_LAYOUT.match(_raw_mode(image.tile[0].args))):
        return None
    other_order = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}[layout[2]]
    is_grey = layout[1] == "LA"  # it has only one byte order, but its four bytes fit in RGBA
    raw_mode = "RGBA" if is_grey else f"{layout[1]};16{other_order}"
    with _opened(file) as twin:
        twin.tile = [
            tile._replace(args=(raw_mode, *tile.args[1:]) if type(tile.args) is tuple else raw_mode)
            for tile in twin.tile
        ]
        low = np.asarray(twin)[..., [1, 1, 1] if is_grey else [0, 1, 2]]
    return 256 * np.asarray(image)[..., :3].astype(np.uint16) + low


def _raw_mode(decoder_arguments: Any) -> str:
    return str(decoder_arguments[0] if type(decoder_arguments) is tuple else decoder_arguments)


def _usual_side(files: Sequence[Encoded]) -> int:
    """Return the median shorter side, over an even sample of the files."""
    sides = []
    for file in files[:: max(1, len(files) // _SIDE_SAMPLE)]:
        with _opened(file) as image:
            sides.append(min(image.size))
    return statistics.median_low(sides)


def _check_size(count: int, side: int, channels: int) -> None:
    gib = count * side * side * channels / 2**30
    if gib > MOST_GIB:
        raise InputError(
            f"data: {count} images of {side}×{side} would take {gib:.0f} GiB, over the limit of "
            f"{MOST_GIB}. Set a smaller data.image_size"
        )


@contextmanager
def _opened(file: Encoded) -> Iterator[ImageFile]:
    try:
        with Image.open(io.BytesIO(file.read())) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = (
            "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise InputError(f"data: {file.name} is not a readable image: {cause}") from None
