"""Turns image files of any size and mode into one array of square RGB bytes."""

import io
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from trainable.errors import InputError

MOST_GIB = 32  # of decoded images in one split
_SIDE_SAMPLE = 500


class Encoded(NamedTuple):
    name: str  # says where the image is, in messages
    content: bytes | Path

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content


def usual_side(files: Sequence[Encoded]) -> int:
    """The median shorter side, over an even sample of the files."""
    sides = []
    for file in files[:: max(1, len(files) // _SIDE_SAMPLE)]:
        with _opened(file) as image:
            sides.append(min(image.size))
    return statistics.median_low(sides)


def decode(files: Sequence[Encoded], side: int) -> np.ndarray:
    """Scale each image's shorter side to `side`, and keep the centre."""
    images = _allocate(len(files), side, 3)
    for row, file in enumerate(files):
        with _opened(file) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Pillow would clip these to 255, not scale them
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            square = ImageOps.fit(upright.convert("RGB"), (side, side), Image.Resampling.BILINEAR)
            images[row] = np.asarray(square)
    return images


def resized(images: np.ndarray, side: int | None) -> np.ndarray:
    if side is None or side == images.shape[1]:
        return images
    result = _allocate(len(images), side, images.shape[3])
    for row, pixels in enumerate(images):
        image = Image.fromarray(pixels.squeeze()).resize((side, side), Image.Resampling.BILINEAR)
        result[row] = np.atleast_3d(np.asarray(image))
    return result


def _allocate(count: int, side: int, channels: int) -> np.ndarray:
    gib = count * side * side * channels / 2**30
    if gib > MOST_GIB:
        raise InputError(
            f"data: {count} images of {side}×{side} would take {gib:.0f} GiB, over the limit of "
            f"{MOST_GIB}. Set a smaller data.image_size"
        )
    return np.empty((count, side, side, channels), np.uint8)


@contextmanager
def _opened(file: Encoded) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(file.read())) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = (
            "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise InputError(f"data: {file.name} is not a readable image: {cause}") from None
