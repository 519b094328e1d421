"""Turns image files of any size and mode into square RGB bytes.

The processes that decode import this module, so it must not import torch.
"""

import io
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.pieces import Images, batched, rows_in_piece, with_progress
from blacksmith.trainable.data.pixels import PixelRule, PixelSurvey

if TYPE_CHECKING:
    from blacksmith.trainable.data.cache import Cache
    from blacksmith.trainable.data.settings import LocalImages

_SIDE_SAMPLE = 500
_MOST_FILES_AT_ONCE = 128
_WORD_LAYOUT = re.compile(r"(RGB[AX]?|LA);16([BLN])")


class Encoded(NamedTuple):
    """An image that has not been decoded yet: a file, or its bytes."""

    name: str  # says where the image is, in messages
    content: bytes | Path

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content


class EncodedSplit(Protocol):
    """A split's images, which can be gone through many times without being held."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Encoded]: ...


class Decoder:
    """Decodes all images of one data set to one size, by one rule for their pixels."""

    def __init__(
        self, splits: Sequence[EncodedSplit], settings: "LocalImages", cache: "Cache"
    ) -> None:
        """Take the images' size from the first split that has any."""
        self._cache = cache
        first = next(filter(None, splits))
        self._side = settings.image_size or cache.remembered("side", lambda: _usual_side(first))
        count = sum(map(len, splits))
        cache.make_room(count, (self._side, self._side, 3))

        def surveyed() -> tuple[Any, ...]:
            pieces = batched(chain(*splits), _MOST_FILES_AT_ONCE)
            whole = PixelSurvey()
            for survey in cache.map(_survey, with_progress(pieces, "checking images", count)):
                whole.merge(survey)
            return astuple(whole.rule(settings.pixel_range, settings.background))

        self.rule = PixelRule.restored(*cache.remembered("rule", surveyed))

    def decode(self, name: str, files: EncodedSplit) -> Images:
        """Scale each image's shorter side to the data's size, and keep the centre."""
        shape = (len(files), self._side, self._side, 3)
        at_once = min(_MOST_FILES_AT_ONCE, rows_in_piece(shape))

        def pieces_from(start: int) -> Iterator[np.ndarray]:
            pieces = batched(islice(files, start, None), at_once)
            return self._cache.map(partial(_decoded, self.rule, self._side), pieces)

        return self._cache.images(name, shape, pieces_from)


def resized(side: int, images: np.ndarray) -> np.ndarray:
    """Resize N×H×W×C bytes to squares of `side`, around the centre."""
    count, _, _, channels = images.shape
    result = np.empty((count, side, side, channels), np.uint8)
    for row, pixels in enumerate(images):
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        fitted = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        result[row] = np.atleast_3d(np.asarray(fitted))
    return result


def _survey(files: list[Encoded]) -> PixelSurvey:
    survey = PixelSurvey()
    for file in files:
        with _opened(file) as image:
            survey.add(file.name, image, _colour_words(file, image))
    return survey


def _decoded(rule: PixelRule, side: int, files: list[Encoded]) -> np.ndarray:
    images = np.empty((len(files), side, side, 3), np.uint8)
    for row, file in enumerate(files):
        with _opened(file) as image:
            if (words := _colour_words(file, image)) is not None:
                rule.put_colours(image, words)
            upright = rule.to_rgb(ImageOps.exif_transpose(image))
            images[row] = np.asarray(ImageOps.fit(upright, (side, side), Image.Resampling.BILINEAR))
    return images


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


def _usual_side(files: EncodedSplit) -> int:
    """Return the median shorter side, over an even sample of the files."""
    sides = []
    for file in islice(files, 0, None, max(1, len(files) // _SIDE_SAMPLE)):
        with _opened(file) as image:
            sides.append(min(image.size))
    return statistics.median_low(sides)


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
