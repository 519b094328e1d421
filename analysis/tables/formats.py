"""A laid-out table as text, Markdown or LaTeX, and figures as CSV. Users' names stay text."""

import re
import textwrap
import unicodedata

import pandas as pd
from rich.cells import cell_len

from analysis.tables.layout import Cell, Table

_TEXT_WIDTH = 100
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
    **{letter: rf"$\{name}$" for letter, name in zip("αβγδηθκλμπρστφωΔΛΣ", (
        "alpha beta gamma delta eta theta kappa lambda mu pi rho sigma tau phi omega Delta Lambda "
        "Sigma").split(), strict=True)},
}  # fmt: skip


def as_text(table: Table, bold: bool = False) -> str:
    """Without `bold`, which needs a terminal, a star marks the best."""
    starred = not bold and any(cell.style == "best" for row in table.body for cell in row)
    rows = [[Cell(text) for text in row] for row in table.header] + table.body
    texts = [
        [_printable(c.text) + "*" * (starred and c.style == "best") for c in row] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    rule, lines = "─" * (sum(widths) + 2 * len(widths) - 2), []
    for number, (row, words) in enumerate(zip(rows, texts, strict=True), -len(table.header)):
        lines += [rule] * (number == 0) + [""] * (number in table.breaks)
        parts = [
            (f"\x1b[1m{text}\x1b[0m" if bold and cell.style == "best" else text)
            + " " * (width - cell_len(text))
            for cell, text, width in zip(row, words, widths, strict=True)
        ]
        lines.append("  ".join(parts).rstrip())
    notes = [*["*: the best."] * starred, *table.notes]
    return "\n".join([_wrapped(table.caption), "", *lines, rule, *map(_wrapped, notes)]) + "\n"


def as_markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def styled(cell: Cell) -> str:
        wrap = {"best": "**", "published": "*"}.get(cell.style, "")
        return f"{wrap}{_markdown(cell.text)}{wrap}"

    heads = [
        _markdown(" ".join(filter(None, column))) for column in zip(*table.header, strict=True)
    ]
    aligned = [":--"] * table.label_count + ["--:"] * (len(heads) - table.label_count)
    body = [line([styled(cell) for cell in row]) for row in table.body]
    notes = [f"- {_markdown(note)}" for note in table.notes]
    lines = [_markdown(table.caption), "", line(heads), line(aligned), *body]
    return "\n".join(lines + [""] * bool(notes) + notes) + "\n"


def as_latex(table: Table) -> str:
    def styled(cell: Cell) -> str:
        command = {"best": r"\textbf", "published": r"\textit"}.get(cell.style)
        text = re.sub(r"(?<![\w-])-(?=\d)", "−", cell.text)
        return f"{command}{{{_latex(text)}}}" if command else _latex(text)

    body = []
    for number, row in enumerate(table.body):
        body += [r"\midrule"] * (number in table.breaks) + [" & ".join(map(styled, row)) + r" \\"]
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
