"""The `data` block."""

from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, SerializeAsAny

from trainable.settings.blocks import Count, Named, choose


class DataSettings(Named):
    train_size: Count | None = None  # the first n of what validation leaves
    val_size: Count | None = None  # by default a tenth of the training split, at most 1,000
    test_size: Count | None = None  # the first n
    val_split: Literal["last", "seeded"] = "last"  # "seeded" draws it by the run's seed
    image_size: Count | None = None  # pixels a side; by default the images' own
    augment: Literal[True, False, "crop", "flip"] = True

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        """Classes, channels and side of a download, for the checks that fetch nothing."""
        return None


class Digits(DataSettings):
    val_size: Count | None = 256
    image_size: Count | None = 16
    augment: Literal[True, False, "crop", "flip"] = False


class Cifar(DataSettings):
    path: str | None = None  # torchvision's root folder; by default a cache

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return (10 if self.name == "cifar10" else 100, 3, 32)


class TinyImagenet(DataSettings):
    path: str | None = None  # the standard folder; by default it is downloaded into a cache

    @property
    def published_shape(self) -> tuple[int, int, int] | None:
        return None if self.path else (200, 3, 64)


class Folder(DataSettings):
    path: str


class Parquet(DataSettings):
    path: str
    label_column: str | None = None  # needed where there are several and none is called label


DATA_SETS: dict[str, type[DataSettings]] = {
    "digits": Digits,
    "cifar10": Cifar,
    "cifar100": Cifar,
    "tiny-imagenet": TinyImagenet,
    "folder": Folder,
    "parquet": Parquet,
}

Data = Annotated[SerializeAsAny[DataSettings], BeforeValidator(partial(choose, kinds=DATA_SETS))]
