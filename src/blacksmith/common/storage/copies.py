"""Guards small files against damage, by a second copy and by a checksum within them."""

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from blacksmith.common.errors import Damaged
from blacksmith.common.storage.store import Store

COPIES_FOLDER = ".copies"
T = TypeVar("T")
_SEAL = re.compile(rb',"crc32":"([0-9a-f]{8})"\}\Z')
_SEAL_BYTES = 20


@dataclass(frozen=True)
class Reading(Generic[T]):
    """What a file or its copy holds, and what is wrong with the file."""

    content: T | None = None
    damage: str | None = None


def write_twice(store: Store, name: str, content: bytes) -> None:
    """Write a file and its copy, where they do not hold this content already."""
    for place in (store, store / COPIES_FOLDER):
        if place.read_as(name, bytes) != content:
            place.write(name, content)


def read_either(store: Store, name: str, parse: Callable[[bytes], T]) -> Reading[T]:
    """Read a file, or its copy if the file is missing or `parse` raises ValueError."""
    damage = None
    try:
        content = store.read_as(name, parse)
        if content is not None:
            return Reading(content)
    except Damaged as error:
        damage = str(error)
    with suppress(Damaged):
        copy = (store / COPIES_FOLDER).read_as(name, parse)
        if copy is not None:
            return Reading(copy, damage or f"{store}/{name} is missing")
    return Reading(None, damage)


def either_exists(store: Store, name: str) -> bool:
    """Return whether the file or its copy is there."""
    return store.exists(name) or (store / COPIES_FOLDER).exists(name)


def delete_both(store: Store, name: str) -> None:
    """Delete a file for good. The copy goes first, or it could stand in for the file."""
    (store / COPIES_FOLDER).delete(name)
    store.delete(name)


def sealed(json_object: str) -> bytes:
    """Return the text of a JSON object that is not empty, with its checksum added."""
    body = json_object.encode().removesuffix(b"}")
    return b'%s,"crc32":"%08x"}' % (body, zlib.crc32(body))


def unsealed(content: bytes) -> Any:
    """Parse JSON, and raise ValueError if it fails its checksum. Older files have none."""
    seal = _SEAL.match(content[-_SEAL_BYTES:])
    if seal and int(seal[1], 16) != zlib.crc32(content[:-_SEAL_BYTES]):
        raise ValueError("it fails its checksum")
    return json.loads(content)
