"""Parquet files in the Hugging Face layout: train-*.parquet and test-*.parquet."""

import filecmp
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from blacksmith.common.errors import InputError, suggest
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.images import Decoder
from blacksmith.trainable.data.local import Found, local_source
from blacksmith.trainable.data.parquet_files import all_files, files_of, matching
from blacksmith.trainable.data.parquet_images import ImageColumn, blocks_of, opened
from blacksmith.trainable.data.settings import LocalImages, SplitNames, existing
from blacksmith.trainable.data.source import Labelled, Source
from blacksmith.trainable.data.split_names import Role, role_of

_SPLIT_COLUMN = "split"


@dataclass(frozen=True)
class _Rows:
    name: str  # says where they are from, in messages
    files: list[Path]
    images: ImageColumn
    labels: list[Any]  # None where an image has no label
    splits: list[Any]  # what the column `split` says of each

    def of_role(self, role: str) -> "_Rows":
        rows = [row for row, name in enumerate(self.splits) if role_of(str(name)) == role]
        labels = [self.labels[row] for row in rows]
        return _Rows(f"the {role} rows", [], self.images.take(rows), labels, [])


class Parquet(LocalImages):
    """Images and labels in Parquet files."""

    label_column: str | None = None  # needed where there are several and none is called label

    def read(self) -> Source:
        return _read_parquet(existing(self.path, may_be_file=True), self)


def _read_parquet(root: Path, settings: Parquet) -> Source:
    """Read the images and labels of a Parquet file, or of a folder of them."""
    named = settings.splits or SplitNames()
    train_files = all_files(root) if settings.splits is False else _training_files(root, named)
    if not train_files and not (named.train is False or _test_files(root, named)):
        raise InputError(f"data.path: {root} holds no train-*.parquet file")
    reader = _Reader((train_files or _test_files(root, named))[0], settings.label_column)
    train = reader.rows(train_files)
    content: list[Iterable[bytes]] = list(map(blocks_of, train_files))
    has_split_column = named.test == "auto" and len(set(map(str, train.splits))) > 1

    notes: list[str] = []
    test = None
    validation = None
    if not train_files:
        test = reader.rows(_test_files(root, named))
    elif settings.splits is not False and has_split_column:
        test, validation = _held_out(train.of_role, named, notes)
        content.append([b"divided by its split column"])
        train = _training_rows(train)
    elif settings.splits is not False:

        def of_role(role: Role) -> _Rows:
            pattern = getattr(named, role)
            return reader.rows(
                files_of(root, role) if pattern in (None, "auto") else matching(root, pattern)
            )

        test, validation = _held_out(of_role, named, notes)
    test_files = test.files if test else []
    _refuse_shared_files(train_files, test_files)
    if validation and set(validation.files) & {*train_files, *test_files}:
        validation = None  # data.splits has given its files another role
    used = {*train_files, *test_files, *(validation.files if validation else ())}
    if unread := sorted(set(all_files(root)) - used):
        notes.append(f"Parquet files not read: {len(unread)}, such as {unread[0].name}")

    class_names, number_of = reader.classes(train.labels or (test.labels if test else []))
    cache = Cache.of_files(settings.origin, sorted(used))
    decoder = Decoder([rows.images for rows in (train, test, validation) if rows], settings, cache)

    def labelled(name: str, rows: _Rows | None) -> Labelled | None:
        if rows is None or not rows.images:
            return None
        for row, label in enumerate(rows.labels):
            if label not in number_of:
                cause = f"has the label {label!r}, which is no class"
                if label is None:
                    cause = "has no label, though other rows do"
                raise InputError(f"data: {rows.images.name_of(row)} {cause}")
        numbers = np.array([number_of[label] for label in rows.labels])
        return Labelled(decoder.decode(name, rows.images), numbers)

    content += [*map(blocks_of, test_files), *([part] for part in decoder.rule.content())]
    notes += decoder.rule.notes()
    found = Found(
        class_names,
        labelled("training", train),
        labelled("test", test),
        labelled("validation", validation),
        train.images.file_numbers,
        notes,
    )
    return local_source(found, content, cache)


def _training_files(root: Path, named: SplitNames) -> list[Path]:
    if named.train is False:
        return []
    return matching(root, named.train) if named.train else files_of(root, "train")


def _test_files(root: Path, named: SplitNames) -> list[Path]:
    """Return the test files of data that has no training split."""
    if named.test not in (None, "auto"):
        return matching(root, str(named.test))
    by_name = files_of(root, "test") or files_of(root, "validation")
    if by_name or named.train is not False:
        return by_name
    if not (files := all_files(root)):
        raise InputError(f"data.path: {root} holds no Parquet file")
    return files


class _Reader:
    """Reads the columns that the first training file has."""

    def __init__(self, first: Path, label_column: str | None) -> None:
        with opened(first) as parquet:
            schema = parquet.schema_arrow
        self._first = first
        self._image_column = _image_column(schema)
        self._label_column = _label_column(schema, label_column)
        self._class_names = self._names_in(schema)

    def rows(self, files: list[Path]) -> _Rows:
        labels: list[Any] = []
        splits: list[Any] = []
        counts = []
        for file in files:
            with opened(file) as parquet:
                if self._image_column not in parquet.schema_arrow.names:
                    raise InputError(f"data: {file} has no column '{self._image_column}'")
                self._check_classes(parquet.schema_arrow, file)
                counts.append(parquet.metadata.num_rows)
                labels += self._labels(_column(parquet, self._label_column), file)
                splits += _column(parquet, _SPLIT_COLUMN)
        images = ImageColumn.whole(self._image_column, files, counts)
        return _Rows(files[0].name if files else "", files, images, labels, splits)

    def classes(self, labels: list[Any]) -> tuple[list[str], dict[Any, int]]:
        """Return the class names, and the class number of each label."""
        if self._class_names:
            return self._class_names, {number: number for number in range(len(self._class_names))}
        try:
            distinct = sorted(set(labels) - {None})
        except TypeError:
            raise InputError("data: some files have numbers as labels, and some text") from None
        if not distinct:
            raise InputError(f"data: no training row has a label in '{self._label_column}'")
        return list(map(str, distinct)), {label: number for number, label in enumerate(distinct)}

    def _check_classes(self, schema: pa.Schema, file: Path) -> None:
        if self._names_in(schema) not in (None, self._class_names) and self._class_names:
            raise InputError(
                f"data: {file} and {self._first} list different classes, or in different orders"
            )

    def _labels(self, stored: list[Any], file: Path) -> list[Any]:
        labels = []
        for label in stored:
            if isinstance(label, list | dict):
                raise InputError(
                    f"data: '{self._label_column}' in {file} holds values such as {label}, but a "
                    "classifier needs one label per image. Choose another with data.label_column"
                )
            # Hugging Face marks an image without a label with -1, and pandas with NaN.
            if label == -1 or (isinstance(label, float) and math.isnan(label)):
                label = None
            if isinstance(label, float) and not label.is_integer():
                raise InputError(
                    f"data: '{self._label_column}' in {file} holds {label:g}, which is no class. "
                    "Choose another column with data.label_column"
                )
            labels.append(label)
        return labels

    def _names_in(self, schema: pa.Schema) -> list[str] | None:
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = metadata.get("info", {}).get("features", {})
        feature = features.get(self._label_column)
        return feature.get("names") if isinstance(feature, dict) else None


def _training_rows(rows: _Rows) -> _Rows:
    unknown = {str(name) for name in rows.splits if role_of(str(name)) is None}
    train = rows.of_role("train")
    if unknown or not train.images:
        found = ", ".join(sorted(set(map(str, rows.splits)))[:5])
        raise InputError(
            f"data: the column '{_SPLIT_COLUMN}' holds {found}, where train and test are expected. "
            "Set data.splits=false to ignore it"
        )
    return train


def _held_out(
    of_role: Callable[[Role], _Rows], named: SplitNames, notes: list[str]
) -> tuple[_Rows | None, _Rows | None]:
    """Return the test and validation rows. Without a labelled test, the latter are the test."""

    def if_labelled(role: Role) -> _Rows | None:
        rows = of_role(role)
        if any(label is not None for label in rows.labels):
            return rows
        if rows.images:
            notes.append(f"There are no labels in {rows.name}")
        return None

    test = if_labelled("test") if named.test else None
    stands_in = test is None and named.test == "auto" and named.validation in (None, "auto")
    validation = if_labelled("validation") if named.validation or stands_in else None
    if stands_in and validation:
        notes.append(f"The runs are tested on {validation.name}")
        return validation, None
    return test, validation


def _refuse_shared_files(train: list[Path], test: list[Path]) -> None:
    for file, twin in product(test, train):
        if filecmp.cmp(file, twin, shallow=False):
            raise InputError(
                f"data: the test split's {file} is the same file as the training split's {twin}. "
                "Set data.splits.test=null to hold out a test split"
            )


def _column(parquet: pq.ParquetFile, name: str) -> list[Any]:
    if name not in parquet.schema_arrow.names:
        return [None] * parquet.metadata.num_rows
    return parquet.read([name])[name].to_pylist()


def _image_column(schema: pa.Schema) -> str:
    for field in schema:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return field.name
    raise InputError(f"data: none of the columns {schema.names} holds images as {{bytes, path}}")


def _label_column(schema: pa.Schema, asked: str | None) -> str:
    for name in [asked] if asked else ["label", "labels", "fine_label"]:
        if name in schema.names:
            return name
    name = asked or "label"
    raise InputError(f"data.label_column: there is no '{name}'. {suggest(name, schema.names)}")
