"""A laid-out table as text, Markdown or LaTeX, and figures as CSV. Users' names stay text."""

import re
import textwrap
import unicodedata

import pandas as pd
from rich.cells import cell_len

from ..errors import unknown
from .layout import Table, TableCell

FORMATS = ("terminal", "markdown", "latex", "csv", "html")
_ALIASES = {"text": "terminal", "md": "markdown", "tex": "latex"}
_TEXT_WIDTH = 100
_GREEK = "αβγδηθκλμπρστφωΔΛΣ"
_GREEK_NAMES = (
    "alpha beta gamma delta eta theta kappa lambda mu pi rho sigma tau phi omega Delta Lambda Sigma"
).split()
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\, these would be options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "†": r"$^\dagger$",
    "–": "--",
    "—": "---",
    "ε": r"$\varepsilon$",
    **{letter: rf"$\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES, strict=True)},
}


def checked_format(typed: str) -> str:
    """The format's own name."""
    kind = _ALIASES.get(typed.lower(), typed.lower())
    if kind not in FORMATS:
        raise unknown("format", typed, FORMATS)
    return kind


def as_text(table: Table, bold: bool = False) -> str:
    """For a terminal. Without `bold`, which takes escape codes, a star marks the best."""
    starred = not bold and any(cell.style == "best" for row in table.body for cell in row)

    def text_of(cell: TableCell) -> str:
        return _printable(cell.text) + ("*" if starred and cell.style == "best" else "")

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
        lines.append("*: the best.")
    return "\n".join([*lines, *map(_wrapped, table.notes)]) + "\n"


def as_markdown(table: Table) -> str:
    """As a Markdown table, with the best in bold."""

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


def as_latex(table: Table) -> str:
    """As a LaTeX table that needs only the booktabs package."""

    def styled(cell: TableCell) -> str:
        command = {"best": r"\textbf", "published": r"\textit"}.get(cell.style)
        text = re.sub(r"(?<![\w-])-(?=\d)", "−", cell.text)
        return f"{command}{{{_latex(text)}}}" if command else _latex(text)

    body = []
    for number, row in enumerate(table.body):
        if number in table.breaks:
            body.append(r"\midrule")
        body.append(" & ".join(map(styled, row)) + r" \\")
    numbers = len(table.header[0]) - table.label_count
    lines = [
        "% Needs the booktabs package. With graphicx, a wide table shrinks to fit.",
        r"\begin{table}[htbp]",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\centering",
        rf"\caption{{{_latex(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * table.label_count}{'r' * numbers}}}",
        r"\toprule",
        *(" & ".join(map(_latex, row)) + r" \\" for row in table.header),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\raggedright\footnotesize {_latex(' '.join(table.notes))}\par}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def inert(value: object) -> object:
    """A spreadsheet would run a cell that begins as a formula does."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if is_formula else value


def as_csv(frame: pd.DataFrame) -> str:
    """The long form as CSV. No name in it can act as a spreadsheet's formula."""
    safe = frame.rename(columns=inert)
    figures = list(safe.columns).index("metric") + 1
    for column in safe.columns[:figures]:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = safe[column].map(inert)
    return safe.round(dict.fromkeys(safe.columns[figures:], 6)).to_csv(
        index=False, lineterminator="\n"
    )


def _wrapped(text: str) -> str:
    return textwrap.fill(
        _printable(text), _TEXT_WIDTH, break_on_hyphens=False, break_long_words=False
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _markdown(text: str) -> str:
    # An underscore inside a word is text as it stands.
    special = r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])"
    escaped = re.sub(special, r"\\\g<0>", _printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex(text: str) -> str:
    return "".join(
        _LATEX.get(c) or _typeset(c) for c in unicodedata.normalize("NFC", _printable(text))
    )


def _typeset(character: str) -> str:
    """pdfLaTeX's default fonts have Latin letters with the common accents, and stop at others."""
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_known = (
        set(accents) <= set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")
        and character < "\u0180"
    )
    if (base.isascii() and is_known) or character in "ßøØæÆłŁ":
        return character
    return f"{{[}}U+{ord(character):04X}{{]}}"
