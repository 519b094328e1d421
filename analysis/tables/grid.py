"""Each group's place in a table, by the settings of the rows and those of the columns."""

from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.common.errors import InputError

MISSING = "–"
Labels = tuple[str, ...]


class TableCell(NamedTuple):
    """The text in one place of a table, and how it is set."""

    text: str
    style: str = ""  # "best", "published" or none


Line = tuple[str, list[TableCell]]  # a title, and a cell for each group


class Grid:
    """A group's lines stand side by side, or one under the other if the table `is_stacked`."""

    def __init__(
        self, summary: Summary, row_keys: list[str], column_keys: list[str], hidden: list[str]
    ) -> None:
        self._naming = summary.naming
        self._row_keys = row_keys
        self._column_keys = column_keys
        row_labels = _labels(summary, row_keys)
        column_labels = _labels(summary, column_keys)
        places = zip(row_labels, column_labels, strict=True)
        self._group_at = {place: group for group, place in enumerate(places)}
        self._rows = _in_order(summary, row_keys, row_labels)
        self._columns = _in_order(summary, column_keys, column_labels)
        # The leading settings by which rows are no rivals, such as the data set and the model.
        self._section_depth = len(list(takewhile(summary.rival_keys.__contains__, row_keys)))
        self._shown_keys = [key for key in row_keys if key not in hidden]
        if len(set(map(self._row_names, self._rows))) < len(self._rows):
            raise InputError("two rows would have the same name. Check `hide` and `names`")
        if len(set(self._heads())) < len(self._columns):
            raise InputError("two columns would have the same name. Check `names`")

    def corner(self, is_stacked: bool) -> list[str]:
        titles = [self._naming.title(key) for key in self._shown_keys]
        return [*titles, ""] if is_stacked else titles

    def header(self, lines: list[Line], is_stacked: bool) -> list[list[str]]:
        corner = self.corner(is_stacked)
        heads = self._heads()
        if is_stacked:
            return [corner + heads]
        titles = corner + [name for name, _ in lines] * len(heads)
        if not self._column_keys:
            return [titles]
        spans = [""] * len(corner)
        for head in heads:
            spans += [head, *[""] * (len(lines) - 1)]
        return [spans, titles]

    def body(self, lines: list[Line], is_stacked: bool) -> tuple[list[list[TableCell]], set[int]]:
        """Return the rows, and the numbers of those that begin a new section."""
        body: list[list[TableCell]] = []
        breaks = set()
        previous = None
        depth = self._section_depth
        for row in self._rows:
            if previous and (is_stacked or row[:depth] != previous[:depth]):
                breaks.add(len(body))
            previous = row
            labels = [TableCell(text) for text in self._row_names(row)]
            if is_stacked:
                for line in lines:
                    cells = [self._cell(row, column, line) for column in self._columns]
                    body.append([*labels, TableCell(line[0]), *cells])
                    labels = [TableCell("")] * len(labels)
            else:
                places = product(self._columns, lines)
                body.append(labels + [self._cell(row, column, line) for column, line in places])
        return body, breaks

    def _row_names(self, row: Labels) -> Labels:
        pairs = zip(self._row_keys, row, strict=True)
        return tuple(
            self._naming.value(key, text) for key, text in pairs if key in self._shown_keys
        )

    def _heads(self) -> list[str]:
        return [", ".join(map(self._head, self._column_keys, column)) for column in self._columns]

    def _head(self, key: str, text: str) -> str:
        name = self._naming.value(key, text)
        if key in ("dataset", "model", "method", "norm"):
            return name
        return f"{self._naming.title(key)} = {name or 'none'}"

    def _cell(self, row: Labels, column: Labels, line: Line) -> TableCell:
        group = self._group_at.get((row, column))
        return TableCell(MISSING) if group is None else line[1][group]


def _labels(summary: Summary, keys: list[str]) -> list[Labels]:
    return list(zip(*map(summary.labels, keys), strict=True)) or [()] * len(summary)


def _in_order(summary: Summary, keys: list[str], labels: list[Labels]) -> list[Labels]:
    ranks = [summary.ranks(key) for key in reversed(keys)]
    return list(dict.fromkeys(labels[group] for group in (np.lexsort(ranks) if keys else [0])))


def printable(text: str) -> str:
    """Replace line breaks and control characters in a user's name by spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
