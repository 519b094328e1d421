"""Parquet files in the Hugging Face layout: train-*.parquet and test-*.parquet."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainable.data.folders import TEST_SPLIT_NAMES
from trainable.data.images import Encoded, decode, usual_side
from trainable.data.source import Labelled, Source, content_digest, make_source
from trainable.errors import InputError, suggest


def read_parquet(root: Path, side: int | None, label_column: str | None) -> Source:
    train_files = [root] if root.is_file() else _files_of(root, "train")
    if not train_files:
        raise InputError(f"data.path: {root} holds no train-*.parquet file")
    if len({file.parent for file in train_files}) > 1:
        folders = ", ".join(sorted({str(file.parent) for file in train_files}))
        raise InputError(f"data.path: there are training files in {folders}. Name one of them")
    test_files = next((files for name in TEST_SPLIT_NAMES if (files := _files_of(root, name))), [])

    schema = _read(train_files[0]).schema
    columns = _image_column(schema), _label_column(schema, label_column)
    train_images, train_labels = _rows(train_files, *columns)
    class_names, number_of = _classes(schema, columns[1], train_labels)
    side = side or usual_side(train_images)

    def labelled(images: list[Encoded], labels: list[object]) -> Labelled:
        for image, label in zip(images, labels, strict=True):
            if label not in number_of:
                raise InputError(f"data: {image.name} has the label {label!r}, which is no class")
        return Labelled(decode(images, side), np.array([number_of[label] for label in labels]))

    test = labelled(*_rows(test_files, *columns)) if test_files else None
    content = content_digest(file.read_bytes() for file in (*train_files, *test_files))
    return make_source(labelled(train_images, train_labels), test, class_names, content)


def _files_of(root: Path, split: str) -> list[Path]:
    """Files that carry the split's name, or lie in a folder that does."""
    in_name = re.compile(rf"(^|[-_/]){split}[-_./]")
    paths = (file.relative_to(root).as_posix() for file in root.rglob("*.parquet"))
    return sorted(root / path for path in paths if in_name.search(path) and "/." not in f"/{path}")


def _read(file: Path) -> pa.Table:
    try:
        return pq.read_table(file)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"data: {file} is not a readable Parquet file: {error}") from None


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


def _rows(files: list[Path], image_column: str, label_column: str) -> tuple[list, list]:
    images, labels = [], []
    for file in files:
        table = _read(file)
        if not len(table) or {image_column, label_column} - set(table.column_names):
            raise InputError(f"data: {file} has no rows of '{image_column}' and '{label_column}'")
        for row, image in enumerate(table[image_column].to_pylist()):
            images.append(Encoded(f"row {row} of {file}", (image or {}).get("bytes") or b""))
        labels += table[label_column].to_pylist()
    return images, labels


def _classes(schema: pa.Schema, column: str, labels: list) -> tuple[list[str], dict[object, int]]:
    """The class names, and the class number of each label."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    if names := metadata.get("info", {}).get("features", {}).get(column, {}).get("names"):
        return names, {number: number for number in range(len(names))}
    distinct = sorted(set(labels) - {None, -1})  # Hugging Face marks unlabelled images with -1
    return list(map(str, distinct)), {label: number for number, label in enumerate(distinct)}
