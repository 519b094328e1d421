"""How images with transparency, or with more than 8 bits a pixel, become RGB bytes.

The choice is made once for a whole data set, so that one value means the same in every image.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from blacksmith.common.errors import InputError

_BACKGROUNDS = {255: "white", 0: "black", 128: "grey"}  # in the order in which they are tried
_VISIBLE_CONTRAST = 32  # grey levels
_BYTES = (0.0, 255.0)
_WORDS = (0.0, 65535.0)
_UNIT = (0.0, 1.0)
# Under these, bytes would be nearly black: such data has another range, such as 12 bits.
_LEAST_BYTE_PEAK = 16
_LEAST_WORD_PEAK = 4096


@dataclass(frozen=True)
class PixelRule:
    """What one data set's deep pixels span, and what lies behind its transparent ones."""

    span: tuple[float, float] | None = None  # of black and of white; None if no image is deep
    background: int | None = None  # a grey level; None if no image is transparent
    is_rescaled: bool = False  # whether the span is another than Pillow and release 0.1 assume

    @classmethod
    def restored(cls, span: Sequence[float] | None, *others: Any) -> Self:
        """Make a rule of its fields, as JSON gives them back."""
        return cls((span[0], span[1]) if span else None, *others)

    def to_rgb(self, image: Image.Image) -> Image.Image:
        if _is_deep(image):
            return self._as_bytes(np.asarray(image)).convert("RGB")
        if self.background is not None and image.has_transparency_data:
            behind = Image.new("RGBA", image.size, (self.background,) * 3)
            return Image.alpha_composite(behind, image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")

    def put_colours(self, image: Image.Image, words: np.ndarray) -> None:
        """Give an image the bytes of its 16-bit colours. Its transparency stays."""
        colours = self._as_bytes(words)
        if image.mode == "RGBA":
            colours.putalpha(image.getchannel("A"))
        image.paste(colours)

    def notes(self) -> Iterator[str]:
        if self.span is not None:
            low, high = self.span
            yield f"Pixel values from {low:g} to {high:g} are scaled to bytes (data.pixel_range)"
        if self.background is not None:
            colour = _BACKGROUNDS.get(self.background, f"the grey level {self.background}")
            yield f"Transparent pixels are shown on {colour} (data.background)"

    def content(self) -> Iterator[bytes]:
        """Yield what the data's digest must cover beyond its files."""
        if self.is_rescaled:
            yield f"span {self.span}".encode()
        if self.background is not None:
            yield f"background {self.background}".encode()

    def _as_bytes(self, values: np.ndarray) -> Image.Image:
        assert self.span is not None
        low, high = self.span
        if self.span == _WORDS:
            levels = values // 256
        elif self.span == _BYTES:
            levels = values
        else:
            levels = np.rint((values - low) * (255 / (high - low)))
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


class PixelSurvey:
    """Looks at each image of a data set, and then gives the rule for all of them."""

    def __init__(self) -> None:
        self._deep_modes: set[str] = set()
        self._lowest = np.inf
        self._highest = -np.inf
        self._is_transparent = False
        self._hidden_on: dict[int, str] = {}  # an image that would vanish, by background

    def add(self, name: str, image: Image.Image, colour_words: np.ndarray | None) -> None:
        if colour_words is not None:
            self._add_deep("I;16", colour_words)
        if _is_deep(image):
            self._add_deep(image.mode[:4], np.asarray(image))
        elif image.has_transparency_data:
            self._add_transparent(name, np.asarray(image.convert("RGBA")))

    def merge(self, later: "PixelSurvey") -> None:
        self._deep_modes |= later._deep_modes
        self._lowest = min(self._lowest, later._lowest)
        self._highest = max(self._highest, later._highest)
        self._is_transparent |= later._is_transparent
        self._hidden_on = later._hidden_on | self._hidden_on

    def rule(self, pixel_range: tuple[float, float] | None, stated_grey: int | None) -> PixelRule:
        span = None
        if self._deep_modes:
            span = pixel_range or self._evident_span()
        elif pixel_range not in (None, _BYTES):
            raise InputError(
                "data.pixel_range: these images have 8 bits a channel, from 0 to 255. Leave it out"
            )
        background = None
        if self._is_transparent:
            background = self._background() if stated_grey is None else stated_grey
        assumed = {_WORDS if mode == "I;16" else _BYTES for mode in self._deep_modes}
        return PixelRule(span, background, is_rescaled=bool(assumed - {span}))

    def _add_deep(self, mode: str, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are not finite numbers")
        self._deep_modes.add(mode)
        self._lowest = min(self._lowest, float(values.min()))
        self._highest = max(self._highest, float(values.max()))

    def _add_transparent(self, name: str, rgba: np.ndarray) -> None:
        opacity = rgba[..., 3:] / 255
        if opacity.min() == 1:
            return
        self._is_transparent = True
        for background in _BACKGROUNDS if opacity.max() > 0 else ():
            contrast = np.abs(rgba[..., :3].astype(int) - background) * opacity
            if contrast.max() < _VISIBLE_CONTRAST * opacity.max():
                self._hidden_on.setdefault(background, name)

    def _background(self) -> int:
        for background in _BACKGROUNDS:
            if background not in self._hidden_on:
                return background
        raise InputError(
            "data: on white, black and grey alike, some transparent image would be blank, such as "
            f"{self._hidden_on[255]}. Set data.background to a grey level from 0 to 255"
        )

    def _evident_span(self) -> tuple[float, float]:
        if self._lowest >= 0:
            for span, least_peak in self._usual_spans():
                if least_peak <= self._highest <= span[1]:
                    return span
        raise InputError(
            f"data: these images have more than 8 bits a pixel, with values from {self._lowest:g} "
            f"to {self._highest:g}. Say which are black and white with data.pixel_range=[LOW,HIGH]"
        )

    def _usual_spans(self) -> Iterable[tuple[tuple[float, float], float]]:
        if self._deep_modes == {"F"}:
            return [(_UNIT, _LEAST_BYTE_PEAK / 255), (_BYTES, _LEAST_BYTE_PEAK)]
        if "F" in self._deep_modes:
            return []
        return [(_BYTES, _LEAST_BYTE_PEAK), (_WORDS, _LEAST_WORD_PEAK)]


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")
