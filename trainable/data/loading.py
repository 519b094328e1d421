"""Validates a `data` block, and reads the data set that it names."""

from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from blacksmith.common.catalogue import DATA_SETS, class_of
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import choose
from blacksmith.common.storage.description import Description
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Source

DATA_BLOCKS: dict[str, type[DataSettings]] = {
    name: class_of(kind) for name, kind in DATA_SETS.items()
}
Data = Annotated[SerializeAsAny[DataSettings], BeforeValidator(partial(choose, kinds=DATA_BLOCKS))]


def data_of(run: Description) -> DataSettings:
    """Return the `data` block of a stored run."""
    return choose(run.settings["data"], DATA_BLOCKS)


def load_source(settings: DataSettings) -> Source:
    """Read the whole data set, and say so plainly if memory runs out."""
    try:
        return settings.read()
    except MemoryError:
        raise InputError(
            "data: a part of it that must be read at once does not fit in memory, such as its "
            "labels, or an array that is stored in Fortran's order"
        ) from None
