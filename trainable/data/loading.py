"""Validates a `data` block, and reads the data set that it names."""

from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from blacksmith.common.catalogue import DATA_SETS, class_of
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import choose
from blacksmith.common.storage.description import Description
from blacksmith.trainable.data.images import MOST_GIB
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Source, SplitSettings

DATA_BLOCKS: dict[str, type[DataSettings]] = {
    name: class_of(kind) for name, kind in DATA_SETS.items()
}
Data = Annotated[SerializeAsAny[DataSettings], BeforeValidator(partial(choose, kinds=DATA_BLOCKS))]
# These name a source, pick from it or add to it, so runs that differ in them alone share one.
SPLIT_KEYS = {*SplitSettings.model_fields, "augment", "extra", "label"} - {"name"}


def data_of(run: Description) -> DataSettings:
    """Return the `data` block of a stored run."""
    return choose(run.settings["data"], DATA_BLOCKS)


def load_source(settings: DataSettings) -> Source:
    """Read the whole data set, and say so plainly if it does not fit in memory."""
    try:
        return settings.read()
    except MemoryError:
        raise InputError(
            f"data: the images do not fit in memory, which is their limit beside {MOST_GIB} GiB "
            "for a split. Set a smaller data.image_size, or use fewer images"
        ) from None
