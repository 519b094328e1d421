"""The `data` block."""

from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, SerializeAsAny

from trainable.settings.blocks import Count, Named, choose


class DataSettings(Named):
    # Classes, channels and side of a data set that must be downloaded, for checks that fetch nothing.
    published_shape: ClassVar[tuple[int, int, int] | None] = None

    train_size: Count | None = None  # the first n of what validation leaves
    val_size: Count | None = None  # by default a tenth of the training split, at most 1,000
    test_size: Count | None = None  # the first n
    val_split: Literal["last", "seeded"] = "last"  # "seeded" draws it by the run's seed
    image_size: Count | None = None  # pixels a side; by default the images' own
    augment: Literal[True, False, "crop", "flip"] = True


class Digits(DataSettings):
    val_size: Count | None = 256
    image_size: Count | None = 16
    augment: Literal[True, False, "crop", "flip"] = False


class Cifar10(DataSettings):
    published_shape = (10, 3, 32)

    path: str | None = None  # torchvision's root folder; by default a cache


class Cifar100(Cifar10):
    published_shape = (100, 3, 32)


class Folder(DataSettings):
    path: str


class Parquet(DataSettings):
    path: str
    label_column: str | None = None  # needed where there are several and none is called label


DATA_SETS: dict[str, type[DataSettings]] = {
    "digits": Digits,
    "cifar10": Cifar10,
    "cifar100": Cifar100,
    "folder": Folder,
    "parquet": Parquet,
}

Data = Annotated[SerializeAsAny[DataSettings], BeforeValidator(partial(choose, kinds=DATA_SETS))]
