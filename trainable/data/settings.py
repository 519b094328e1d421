"""The `data` block."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from blacksmith.common.catalogue import DATA_SETS, Download
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import BelowOne, Block, Count, Number, Whole
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.source import Labelled, Source, SplitSettings

MOST_SIDE = 2048  # pixels


def _within_limit(side: int) -> int:
    if side > MOST_SIDE:
        raise ValueError(f"is over the limit of {MOST_SIDE:,} pixels")
    return side


Side = Annotated[Count, AfterValidator(_within_limit)]


def _rising(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("expected [LOW, HIGH], with HIGH above LOW")
    return span


PixelRange = Annotated[tuple[Number, Number], AfterValidator(_rising)]


class ExtraSettings(Block):
    """The `data.extra` block: further training images."""

    share: BelowOne  # of each batch
    path: str | None = None  # a preset leaves it to the user, and a dry run does without it
    format: str | None = None  # a `data.name`; by default npz, parquet or folder, by the files
    label_column: str | None = None
    pixel_range: PixelRange | None = None

    def per_batch(self, batch_size: int) -> int:
        return round(self.share * batch_size)


class DataSettings(SplitSettings, ABC):
    """The keys that every data set has. The catalogue names a subclass for each."""

    image_size: Side | None = None  # pixels a side; by default the images' own
    augment: Augment = True
    label: str | None = Field(None, coerce_numbers_to_str=True)  # its name in tables
    extra: ExtraSettings | None = None

    @property
    def mixed_in(self) -> ExtraSettings | None:
        """The extra images, unless their share is 0, which a grid or a search may include."""
        return self.extra if self.extra and self.extra.share else None

    @property
    def download(self) -> Download | None:
        """The sizes of the published images, unless a `path` may hold others."""
        return None if getattr(self, "path", None) else DATA_SETS[self.name].download

    @property
    def origin(self) -> dict[str, Any]:
        """The keys that say what is read. Runs that differ only in the others share one source."""
        others = {*SplitSettings.model_fields, "augment", "extra", "label"} - {"name"}
        return self.model_dump(exclude=others)

    @abstractmethod
    def read(self) -> Source:
        """Read the whole data set, and download it first if need be."""

    def training_images(self) -> tuple[Labelled, list[str]]:
        """Return all images that the files hold for training, and the names of their classes."""
        source = self.read()
        train = source.train.joined(source.test) if source.is_test_held_out else source.train
        return train, source.shape.class_names


def existing(text: str, *, may_be_file: bool = False) -> Path:
    """Return the path that `data.path` gives, and refuse one that is not there."""
    path = Path(text).expanduser()
    if not (path.is_dir() or (may_be_file and path.is_file())):
        raise InputError(f"data.path: there is no {'file or ' if may_be_file else ''}folder {path}")
    return path


class SplitNames(Block):
    """Where under `data.path` the splits are, if their names do not say."""

    train: str | Literal[False] | None = None  # by default found by its name; false: only a test
    validation: str | None = "auto"  # null holds it out of the training images
    test: str | None = "auto"  # null holds out a tenth of the training images

    @field_validator("train", "validation", "test", mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        return str(given) if type(given) is int else given  # a folder such as 2024


class LocalImages(DataSettings):
    """Image files of the user's own."""

    path: str
    splits: SplitNames | Literal[False] | None = None  # false: the data is not divided
    pixel_range: PixelRange | None = None  # black and white, beyond 8 bits a pixel
    background: Annotated[Whole, Field(le=255)] | None = None  # the grey behind transparent pixels

    @field_validator("splits", mode="before")
    @classmethod
    def _one_kind_at_a_time(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return SplitNames.model_validate(given)
        if given not in (None, False):
            raise ValueError("expected false or {train: NAME, validation: NAME, test: NAME}")
        return given
