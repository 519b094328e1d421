"""A laid-out table as text, Markdown or LaTeX, and figures as CSV. Users' names stay text."""

import re
import textwrap
from collections.abc import Sequence

import pandas as pd
from rich.cells import cell_len

from blacksmith.analysis.tables.grid import TableCell, printable
from blacksmith.analysis.tables.latex import as_latex
from blacksmith.analysis.tables.layout import Table
from blacksmith.common.errors import unknown

FORMATS = ("terminal", "markdown", "latex", "csv", "html")
_ALIASES = {"text": "terminal", "md": "markdown", "tex": "latex"}
_TEXT_WIDTH = 100


def checked_format(typed: str, offered: Sequence[str] = FORMATS) -> str:
    """Return a format's own name, and refuse one that is not offered."""
    kind = _ALIASES.get(typed.lower(), typed.lower())
    if kind not in offered:
        raise unknown("format", typed, offered)
    return kind


def as_kind(table: Table, kind: str, bold: bool = False) -> str:
    """Write a table for a terminal, as Markdown or as LaTeX."""
    if kind == "terminal":
        return as_text(table, bold)
    return as_markdown(table) if kind == "markdown" else as_latex(table)


def as_text(table: Table, bold: bool = False) -> str:
    """Write a table for a terminal. The best is starred, or with `bold` set in escape codes."""
    starred = not bold and any(cell.style == "best" for row in table.body for cell in row)

    def text_of(cell: TableCell) -> str:
        return printable(cell.text) + ("*" if starred and cell.style == "best" else "")

    def line(row: list[TableCell]) -> str:
        parts = []
        for cell, width in zip(row, widths, strict=True):
            text = text_of(cell)
            padding = " " * (width - cell_len(text))
            if bold and cell.style == "best":
                text = f"\x1b[1m{text}\x1b[0m"
            parts.append(text + padding)
        return "  ".join(parts).rstrip()

    header = [[TableCell(text) for text in row] for row in table.header]
    columns = zip(*header, *table.body, strict=True)
    widths = [max(cell_len(text_of(cell)) for cell in column) for column in columns]
    rule = "─" * (sum(widths) + 2 * len(widths) - 2)
    lines = [_wrapped(table.caption), "", *map(line, header), rule]
    for number, row in enumerate(table.body):
        if number in table.breaks:
            lines.append("")
        lines.append(line(row))
    lines.append(rule)
    if starred:
        lines.append("*: the best, and all that cannot be told from it.")
    return "\n".join([*lines, *map(_wrapped, table.notes)]) + "\n"


def as_markdown(table: Table) -> str:
    """Write a table as Markdown, with the best in bold."""

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def styled(cell: TableCell) -> str:
        wrap = {"best": "**", "published": "*"}.get(cell.style, "")
        return f"{wrap}{_markdown(cell.text)}{wrap}"

    heads = [
        _markdown(" ".join(filter(None, column))) for column in zip(*table.header, strict=True)
    ]
    aligned = [":--"] * table.label_count + ["--:"] * (len(heads) - table.label_count)
    body = [line([styled(cell) for cell in row]) for row in table.body]
    notes = [f"- {_markdown(note)}" for note in table.notes]
    lines = [_markdown(table.caption), "", line(heads), line(aligned), *body]
    if notes:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"


def inert(value: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if is_formula else value


def as_csv(frame: pd.DataFrame, last_name: str = "metric") -> str:
    """Write figures as CSV. No name in the columns before them can act as a formula."""
    safe = frame.rename(columns=inert)
    figures = list(safe.columns).index(last_name) + 1
    for column in safe.columns[:figures]:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = safe[column].map(inert)
    return safe.round(dict.fromkeys(safe.columns[figures:], 6)).to_csv(
        index=False, lineterminator="\n"
    )


def _wrapped(text: str) -> str:
    return textwrap.fill(
        printable(text), _TEXT_WIDTH, break_on_hyphens=False, break_long_words=False
    )


def _markdown(text: str) -> str:
    # An underscore inside a word is text as it stands.
    special = r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])"
    escaped = re.sub(special, r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
