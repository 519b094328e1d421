"""Data sets whose images come as arrays, at the size that the settings ask for."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.images import resized
from blacksmith.trainable.data.local import Found, local_source
from blacksmith.trainable.data.pieces import pieces_of, rows_in_piece
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Labelled, Source, content_of


def published_source(found: Found, settings: DataSettings) -> Source:
    """Make a source of a data set in its publishers' own splits and order."""
    cache = cache_of(found, settings)
    sized = at_size(found, settings.image_size, cache)
    assert sized.train
    assert sized.test
    return Source.of(found.class_names, cache, sized.train, sized.test)


def source_of(found: Found, side: int | None, cache: Cache) -> Source:
    """Make a source whose run ids depend on its pixels and labels, however they were stored."""
    content = [part for split in (found.train, found.test) if split for part in split.content()]
    return local_source(at_size(found, side, cache), content, cache)


def cache_of(found: Found, settings: DataSettings) -> Cache:
    """Return the cache for arrays that have been read already."""
    return Cache(settings.origin, lambda: content_of(found.train, found.validation, found.test))


def at_size(found: Found, side: int | None, cache: Cache) -> Found:
    """Return the splits with square images of that side, by default the shorter one."""
    splits = [split for split in (found.train, found.validation, found.test) if split]
    _, height, width, channels = splits[0].images.shape
    side = side or min(height, width)
    is_kept = side == height == width
    if is_kept and all(isinstance(split.images, np.ndarray) for split in splits):
        return found
    cache.make_room(sum(len(split.labels) for split in splits), (side, side, channels))

    def sized(name: str, split: Labelled | None) -> Labelled | None:
        if split is None:
            return None
        shape = (len(split.labels), side, side, channels)
        at_once = min(rows_in_piece(shape), rows_in_piece(split.images.shape))

        def pieces_from(start: int) -> Iterator[np.ndarray]:
            pieces = pieces_of(split.images, start, at_once)
            return pieces if is_kept else cache.map(partial(resized, side), pieces)

        return Labelled(cache.images(name, shape, pieces_from), split.labels)

    return found._replace(
        train=sized("training", found.train),
        validation=sized("validation", found.validation),
        test=sized("test", found.test),
    )
