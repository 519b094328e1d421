"""The `data` block."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, field_validator

from trainable.settings.blocks import Block, Count, Named, Number, Whole, choose

MOST_SIDE = 2048  # pixels


def _within_limit(side: int) -> int:
    if side > MOST_SIDE:
        raise ValueError(f"is over the limit of {MOST_SIDE:,} pixels")
    return side


Side = Annotated[Count, AfterValidator(_within_limit)]


class DataSettings(Named):
    """The keys that every data set has."""

    train_size: Count | None = None  # the first n of what validation leaves
    val_size: Count | None = None  # by default a tenth of the training split, at most 1,000
    test_size: Count | None = None  # the first n
    val_split: Literal["last", "seeded"] = "last"  # "seeded" draws it from the training split
    image_size: Side | None = None  # pixels a side; by default the images' own
    augment: Literal[True, False, "crop", "flip"] = True
    label: str | None = Field(None, coerce_numbers_to_str=True)  # its name in tables

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        """Classes, channels and side of a download, for the checks that fetch nothing."""
        return None


class Digits(DataSettings):
    """scikit-learn's digits, which need no download."""

    val_size: Count | None = 256
    image_size: Side | None = 16
    augment: Literal[True, False, "crop", "flip"] = False


class Cifar(DataSettings):
    """CIFAR-10 or CIFAR-100."""

    path: str | None = None  # torchvision's root folder; by default a cache

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return (10 if self.name == "cifar10" else 100, 3, 32)


class TinyImagenet(DataSettings):
    """Tiny-ImageNet: 200 classes at 64×64."""

    path: str | None = None  # the standard folder; by default it is downloaded into a cache

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return None if self.path else (200, 3, 64)


class Mnist(DataSettings):
    """MNIST or Fashion-MNIST."""

    path: str | None = None  # a folder with the four IDX files, or an .npz; by default a cache
    augment: Literal[True, False, "crop", "flip"] = False

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return None if self.path else (10, 1, 28)


class Svhn(DataSettings):
    """The cropped digits of Street View House Numbers, without the `extra` split."""

    path: str | None = None  # a folder with the two .mat files; by default a cache
    augment: Literal[True, False, "crop", "flip"] = False

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return None if self.path else (10, 3, 32)


def _rising(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("expected [LOW, HIGH], with HIGH above LOW")
    return span


PixelRange = Annotated[tuple[Number, Number], AfterValidator(_rising)]


class Npz(DataSettings):
    """NumPy arrays named x_train, y_train, x_test and y_test."""

    path: str
    pixel_range: PixelRange | None = None  # black and white, unless bytes or floats in [0,1]
    augment: Literal[True, False, "crop", "flip"] = False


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


class Folder(LocalImages):
    """A folder of images for each class."""


class Parquet(LocalImages):
    """Images and labels in Parquet files."""

    label_column: str | None = None  # needed where there are several and none is called label


DATA_SETS: dict[str, type[DataSettings]] = {
    "digits": Digits,
    "mnist": Mnist,
    "fashion-mnist": Mnist,
    "svhn": Svhn,
    "cifar10": Cifar,
    "cifar100": Cifar,
    "tiny-imagenet": TinyImagenet,
    "folder": Folder,
    "parquet": Parquet,
    "npz": Npz,
}

# The training and test images of each download, for an estimate that fetches nothing.
PUBLISHED_COUNTS = {
    "mnist": (60_000, 10_000),
    "fashion-mnist": (60_000, 10_000),
    "svhn": (73_257, 26_032),
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "tiny-imagenet": (100_000, 10_000),
}

Data = Annotated[SerializeAsAny[DataSettings], BeforeValidator(partial(choose, kinds=DATA_SETS))]
