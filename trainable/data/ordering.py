"""Puts images into an order in which the first n, and the last n, are a fair sample of the classes.

Splits are cut from the ends of that order. An order that is fair already is kept, since a run's id
stands for it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BLOCKS = 10
_STANDARD_DEVIATIONS = 6.0  # of the blocks' χ², beyond which no shuffle explains their classes
_CLASSES_NEEDED = 0.98  # of those that a held-out part could hold


class Order(NamedTuple):
    """The rows in their new order, and whether release 0.1 would have given another."""

    rows: np.ndarray
    is_corrected: bool


def fair_order(labels: np.ndarray, held_out: Sequence[int] = ()) -> Order:
    """Order the images so that each `held_out` part is a fair sample. The last is listed first."""
    in_turns = dealt(labels)
    is_sorted = np.count_nonzero(np.diff(labels)) < len(np.unique(labels))
    rows = in_turns if is_sorted else np.arange(len(labels))
    parts = _parts(len(labels), held_out)
    best = _with_every_class(in_turns, labels, parts)
    has_classes = all(
        len(set(labels[rows[part]])) >= _CLASSES_NEEDED * len(set(labels[best[part]]))
        for part in parts
    )
    if has_classes and (is_sorted or _is_shuffled(labels)):
        return Order(rows, is_corrected=False)
    return Order(best, is_corrected=not np.array_equal(best, rows))


def dealt(labels: np.ndarray) -> np.ndarray:
    """Return the order in which the labels take turns, each as often as its share asks."""
    place_in_class = np.empty(len(labels))
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        place_in_class[labels == label] = (np.arange(count) + 0.5) / count
    return np.argsort(place_in_class, kind="stable")


def _parts(total: int, held_out: Sequence[int]) -> list[slice]:
    """Return the held-out parts, and last what they leave."""
    parts = []
    end = total
    for size in held_out:
        start = max(0, end - size)
        parts.append(slice(start, end))
        end = start
    return [*parts, slice(0, end)]


def _with_every_class(rows: np.ndarray, labels: np.ndarray, parts: list[slice]) -> np.ndarray:
    """Give each held-out part every class, where it has room and training keeps an image of it."""
    rows = rows.copy()
    *held_out, rest = parts
    training = rows[rest]  # views, so that a swap changes `rows`
    for part in held_out:
        own = rows[part]
        for absent in np.setdiff1d(labels, labels[own]):
            counts = np.bincount(labels[own], minlength=1)
            spare = np.flatnonzero(labels[training] == absent)
            if counts.max() < 2:
                break
            if len(spare) > 1:
                surplus = np.flatnonzero(labels[own] == counts.argmax())[0]
                own[surplus], training[spare[-1]] = training[spare[-1]], own[surplus]
    return rows


def _is_shuffled(labels: np.ndarray) -> bool:
    """Return false where classes come in long runs, or their shares drift along the data."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares = counts / len(labels)
    expected_changes = (len(labels) - 1) * (1 - np.square(shares).sum())
    if expected_changes >= 4 and np.count_nonzero(np.diff(labels)) < expected_changes / 2:
        return False
    blocks = np.array_split(classes, min(_BLOCKS, len(labels)))
    seen = np.stack([np.bincount(block, minlength=len(counts)) for block in blocks])
    expected = seen.sum(1, keepdims=True) * shares
    chi_squared = (np.square(seen - expected) / expected).sum()
    freedom = (len(blocks) - 1) * (len(counts) - 1)
    return bool(chi_squared <= freedom + _STANDARD_DEVIATIONS * math.sqrt(2 * freedom) + 1e-9)
