"""Reads a table from Parquet, or from CSV as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from blacksmith.analysis.reading.columns import RATES, RESULTS, Roles, columns_of, is_clean_accuracy
from blacksmith.analysis.reading.headers import header_of, headers_of
from blacksmith.common.errors import InputError
from blacksmith.common.facts import Facts

_BLANKS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
_HEADER_WITHIN = 20  # rows, to allow for a title
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is two different numbers
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,]\d{3})+")
_SPACES = re.compile(r"[\s'’]")  # inside a number, these group its thousands


def read_table(file: Path, unit: str | None = None) -> pd.DataFrame:
    """Read a table with tidy names, and accuracies as fractions. Its index is the line number."""
    try:
        content = file.read_bytes()
        table = pd.read_parquet(file) if content.startswith(b"PAR1") else _csv(content, file)
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(
            f"cannot read {file}: {getattr(error, 'strerror', None) or error}"
        ) from None
    except UnicodeError:
        raise InputError(
            f"{file} is not UTF-8 text. Save it as 'CSV UTF-8' or as Parquet"
        ) from None
    if Facts.of(table).is_of_a_sweep:
        return table
    headers = headers_of(table)
    in_percent = {
        h.name for h, typed in zip(headers, table.columns, strict=True) if "%" in str(typed)
    }
    table.columns = [header.name for header in headers]
    if table.columns.has_duplicates:
        raise InputError(
            f"{file}: has two columns named '{table.columns[table.columns.duplicated()][0]}'"
        )
    roles = dict(headers)
    table = _with_numbers(table, roles, file, in_percent)
    table = _with_fractions(table, columns_of(roles, RATES), file, in_percent, unit)
    Facts(roles=roles).attach_to(table)
    return table


def _csv(content: bytes, file: Path) -> pd.DataFrame:
    text = content.decode("utf-8-sig")
    delimiter, header = _find_header(text, file)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    has_begun = False
    width = len(header)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if cells == header:
            has_begun = True
        elif has_begun and any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
            if any(cells[width:]):
                raise InputError(
                    f"{file}, line {reader.line_num}: has {len(cells)} cells under a header of "
                    f"{width}. Is there a decimal comma outside quotes?"
                )
            rows[reader.line_num] = (cells + [""] * width)[:width]
    table = pd.DataFrame(list(rows.values()), list(rows), header, dtype="str")
    return table.loc[:, [name != "" for name in header]]


def _find_header(text: str, file: Path) -> tuple[str, list[str]]:
    lines = text[:100_000].splitlines()[:_HEADER_WITHIN]
    for line in lines:
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in ",;\t|"
        }
        delimiter = max(splits, key=lambda d: len(splits[d]))
        cells = [cell.strip() for cell in splits[delimiter]]
        headers = [header_of(cell) for cell in cells if cell]
        is_known = any(h.role in RESULTS or h.name in ("method", "seed", "value") for h in headers)
        if len(headers) > 1 and is_known:
            return delimiter, cells
    raise InputError(
        f"{file}: found no header row with columns such as method, seed, clean and pgd10"
    )


def _with_numbers(
    table: pd.DataFrame, roles: Roles, file: Path, in_percent: set[str]
) -> pd.DataFrame:
    """Turn results into numbers, and any other column whose cells all are numbers."""
    results = columns_of(roles, RESULTS)
    texts = {
        name: table[name].mask(table[name].str.lower().isin(_BLANKS if name in results else [""]))
        for name in table.columns
        if pd.api.types.is_string_dtype(table[name])
    }
    distinct = {name: column.dropna().unique().tolist() for name, column in texts.items()}
    parse = _number_parser(cell for name in texts if name in results for cell in distinct[name])
    for name, column in texts.items():
        numbers = {}
        is_percent = {cell: cell.endswith("%") for cell in distinct[name]}
        if name == "epsilon" or name in results:
            for cell in distinct[name]:
                try:
                    numbers[cell] = parse(cell)
                except ValueError as error:
                    line = column.index[column == cell][0]
                    raise InputError(f"{file}, line {line}: {name} = '{cell}' {error}") from None
        elif name not in ("run_id", "method", "dataset", "model"):
            try:
                numbers = {cell: parse(cell) for cell in distinct[name]}
            except ValueError:
                numbers = {}
        if any(is_percent.values()) and roles[name] in RATES:
            _refuse_mixed_signs(column, is_percent, numbers, file)
            in_percent.add(name)
        table[name] = column.map(numbers).astype(float) if numbers or name in results else column
    return table


def _refuse_mixed_signs(
    column: pd.Series, is_percent: dict[str, bool], numbers: dict[str, float], file: Path
) -> None:
    for cell, has_sign in is_percent.items():
        if not has_sign and 0 < numbers[cell] <= 1:
            raise InputError(
                f"{file}, line {column.index[column == cell][0]}: {column.name} = '{cell}' has no "
                "% sign where other cells do, so it could be a fraction or a percentage"
            )


def _number_parser(results: Iterable[str]) -> Callable[[str], float]:
    """Return a parser of the file's numbers. Its results show what the mark in 1,234 means."""
    evident = [cell for cell in map(_bare, results) if not _EITHER_WAY.fullmatch(cell)]
    marks = {_decimal_mark(cell) for cell in evident} - {""}
    return partial(_to_number, marks=marks)


def _to_number(cell: str, marks: set[str]) -> float:
    """Parse a cell. `marks` are the decimal marks that the file is seen to use."""
    number, slash, divisor = _bare(cell).replace("−", "-").partition("/")
    if not _NUMBER.fullmatch(number) or (slash and divisor != "255"):
        raise ValueError("is not a number")
    mark = _decimal_mark(number)
    if _EITHER_WAY.fullmatch(number):
        if len(marks) == 1:
            (mark,) = marks
        elif marks or mark == ",":
            raise ValueError("could have a decimal mark or a thousands separator")
    whole = number
    decimals = ""
    if mark and mark in number:
        whole, _, rest = number.rpartition(mark)
        decimals = f".{rest}"
    if re.search("[.,]", whole) and not _GROUPED.fullmatch(whole):
        raise ValueError("is not a number")
    value = float(re.sub("[.,]", "", whole) + decimals)
    return value / 255 if slash else value


def _bare(cell: str) -> str:
    return _SPACES.sub("", cell).removesuffix("%")


def _decimal_mark(number: str) -> str:
    marks = re.findall("[.,]", number)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else ""


def _with_fractions(
    table: pd.DataFrame, rates: list[str], file: Path, in_percent: set[str], unit: str | None
) -> pd.DataFrame:
    highest = {name: table[name].astype(float).max() for name in rates}
    unmarked = {name: top for name, top in highest.items() if name not in in_percent and top > 0}
    above = [name for name, top in unmarked.items() if top > 1]
    if unit is None and above and (within := [name for name in unmarked if name not in above]):
        raise InputError(
            f"{file}: {above[0]} is in percent, but {within[0]} never exceeds 1, so it could be "
            "fractions. Give --unit percent, or put % in the headers of the percentages"
        )
    if (
        unit is None
        and unmarked
        and not (above or in_percent or any(map(is_clean_accuracy, unmarked)))
    ):
        raise InputError(
            f"{file}: {next(iter(unmarked))} never exceeds 1, and no clean accuracy shows whether "
            "that is in percent. Give --unit percent or --unit fraction"
        )
    for name in highest:
        is_percent = name in in_percent or (unit == "percent" if unit else name in above)
        values = table[name].astype(float)
        # Rounded, so that 76.2% is the very number that 0.762 is.
        table[name] = np.round(values / 100, 14) if is_percent else values
        if (outside := ~table[name].between(0, 1) & table[name].notna()).any():
            line = table.index[outside][0]
            raise InputError(f"{file}, line {line}: {name} = {values[line]:g} is not an accuracy")
    return table
