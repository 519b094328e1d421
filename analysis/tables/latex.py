"""A laid-out table as LaTeX that needs only the booktabs package. Users' names stay text."""

import re
import unicodedata
from itertools import pairwise

from blacksmith.analysis.tables.grid import TableCell, printable
from blacksmith.analysis.tables.layout import Table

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
# Each smaller font, with the space on either side of a column in points.
_SIZES = (("small", 4), ("footnotesize", 3), ("scriptsize", 2.5), ("tiny", 2))


def as_latex(table: Table) -> str:
    """Write a `table` environment, which LaTeX sets in the largest font that fits the text."""
    lines = [
        "% Needs the booktabs package. With graphicx, a table that is still too wide shrinks.",
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{table.latex.get('caption') or _latex(table.caption)}}}",
        *([rf"\label{{{table.label}}}"] if table.label else []),
        r"\def\sweeptable{%",
        *_tabular(table),
        r"}",
        r"\def\shrinkwide#1#2{\sbox0{\sweeptable}\ifdim\wd0>\linewidth#1\tabcolsep=#2pt\fi}",
        "".join(rf"\shrinkwide\{size}{{{padding}}}" for size, padding in _SIZES),
        r"\providecommand{\resizebox}[3]{\makebox[\linewidth]{#3}}",
        r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\sweeptable}",
    ]
    if table.notes:
        notes = _latex(" ".join(table.notes))
        lines.append(rf"\par\smallskip{{\raggedright\scriptsize {notes}\par}}")
    lines += [f"% {_latex(note)}" for note in table.hidden_notes]
    return "\n".join([*lines, r"\end{table}"]) + "\n"


def _tabular(table: Table) -> list[str]:
    """Write the rows. A name that holds for a whole section becomes its heading."""
    starts = sorted({0, *table.breaks})
    sections = [table.body[start:stop] for start, stop in pairwise([*starts, len(table.body)])]
    shared = _shared_names(sections, table.label_count) if table.breaks else 0
    labels = table.label_count - shared
    header = [[_set(TableCell(text), table) for text in row[shared:]] for row in table.header]
    count = len(header[0])
    lines = [rf"\begin{{tabular}}{{@{{}}{'l' * labels}{'r' * (count - labels)}@{{}}}}", r"\toprule"]
    for row in header[:-1]:
        lines += _spanning(row, labels)
    lines.append(_row(header[-1]))
    for rows in sections:
        lines.append(r"\midrule")
        if heading := ", ".join(_set(cell, table) for cell in rows[0][:shared] if cell.text):
            lines.append(_row([rf"\multicolumn{{{count}}}{{@{{}}l}}{{\textit{{{heading}}}}}"]))
        lines += [_row([_set(cell, table) for cell in row[shared:]]) for row in rows]
    return [*lines, r"\bottomrule", r"\end{tabular}%"]


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _set(cell: TableCell, table: Table) -> str:
    text = table.latex.get(cell.text) or _latex(
        re.sub(r"(?<![\w-])-(?=\d)", "−", cell.text).replace(" ± ", "±")
    )
    command = {"best": r"\textbf", "published": r"\textit"}.get(cell.style)
    return f"{command}{{{text}}}" if command else text


def _shared_names(sections: list[list[list[TableCell]]], label_count: int) -> int:
    """Return how many leading names are words, and the same throughout each section."""
    for place in range(label_count - 1):
        is_shared = all(row[place] == rows[0][place] for rows in sections for row in rows)
        if not is_shared or any(
            re.fullmatch(r"[\d./e-]+", rows[0][place].text) for rows in sections
        ):
            return place
    return label_count - 1


def _spanning(row: list[str], labels: int) -> list[str]:
    """Write a row of headings, each over its own column and the empty ones after it."""
    starts = [place for place in range(labels, len(row)) if row[place]]
    spans = list(pairwise([*starts, len(row)]))
    cells = [rf"\multicolumn{{{stop - start}}}{{c}}{{{row[start]}}}" for start, stop in spans]
    rules = "".join(rf"\cmidrule(lr){{{start + 1}-{stop}}}" for start, stop in spans)
    return [_row([""] * labels + cells), rules]


def _latex(text: str) -> str:
    return "".join(
        _LATEX.get(c) or _typeset(c) for c in unicodedata.normalize("NFC", printable(text))
    )


def _typeset(character: str) -> str:
    # pdfLaTeX's default fonts have Latin letters with the common accents, and stop at others.
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_known = (
        set(accents) <= set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")
        and character < "\u0180"
    )
    if (base.isascii() and is_known) or character in "ßøØæÆłŁ":
        return character
    return f"{{[}}U+{ord(character):04X}{{]}}"
