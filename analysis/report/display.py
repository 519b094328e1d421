"""Text that a notebook shows as a table or as a figure, and that is plain text anywhere else."""

import html
from collections.abc import Callable
from typing import Any, Self

from blacksmith.analysis.tables.layout import Table

Views = Callable[[], dict[str, Any]]  # by MIME type. They are made only if a notebook asks


class Shown(str):
    """A string with richer views of itself."""

    _views: Views

    def __new__(cls, text: str, views: Views = dict) -> Self:
        shown = super().__new__(cls, text)
        shown._views = views
        return shown

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {"text/plain": str(self)} | self._views()


def table_view(table: Table) -> dict[str, str]:
    """Return a table in plain HTML, which takes the notebook's own style."""

    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    head = "".join(row("th", list(map(html.escape, texts))) for texts in table.header)
    body = ""
    for cells in table.body:
        texts = [(html.escape(cell.text), cell.style == "best") for cell in cells]
        body += row("td", [f"<b>{text}</b>" if is_best else text for text, is_best in texts])
    notes = "<br>".join(map(html.escape, table.notes))
    # The classes keep MathJax from reading a user's dollar signs.
    return {
        "text/html": '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>{html.escape(table.caption)}</p><table><thead>{head}</thead><tbody>{body}</tbody>"
        f"</table><p><small>{notes}</small></p></div>"
    }


def page_view(page: str) -> dict[str, str]:
    """Return a whole page in a frame, so that its style stays out of the notebook."""
    style = "width: 100%; height: 80vh; border: 0"
    return {"text/html": f'<iframe srcdoc="{html.escape(page)}" style="{style}"></iframe>'}
