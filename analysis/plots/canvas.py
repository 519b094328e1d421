"""What the plots share: their style, panels, and a chart of several named lines."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from blacksmith.analysis.choices.palette import DISTINCT
from blacksmith.common.errors import InputError
from blacksmith.common.storage.store import Store

MOST_PANELS = 48
MOST_LINES = len(DISTINCT)  # in one chart, each with a style of its own
_SCREEN_DPI = 130
_MARKERS = "os^Dv<P"
_DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)), (0, (2, 3)))
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@dataclass(frozen=True)
class Plot:
    """A figure with its caption."""

    name: str  # of its files
    caption: str
    figure: Figure

    def rendered(self, kind: str, dpi: int = _SCREEN_DPI) -> bytes:
        content = io.BytesIO()
        # So that a rerun gives the same file.
        undated = {"CreationDate": None} if kind == "pdf" else {}
        # The warnings are of missing glyphs.
        with rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
            self.figure.savefig(content, format=kind, dpi=dpi, metadata=undated)
        self.figure.set_layout_engine("none")  # or another format would take as long again
        return content.getvalue()

    def write(self, file: Path, dpi: int = _SCREEN_DPI) -> None:
        target = file.resolve()
        Store.at(target.parent).write(target.name, self.rendered(picture_kind(file), dpi))


def picture_kind(file: Path) -> str:
    """Return png or pdf. Commands ask first, so that they refuse a bad name before any work."""
    if file.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--out {file}: expected a file name that ends in .png or .pdf")
    return file.suffix.lower().lstrip(".")


class Series(NamedTuple):
    """The points of one line, and the lengths of their error bars."""

    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None


def single(width: float = 7.5, height: float = 3.8) -> tuple[Figure, Axes]:
    """Make a figure with one chart. Sizes are in inches."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def panels(titles: Sequence[str], polar: bool = False) -> tuple[Figure, list[Axes]]:
    """Make a figure with a panel for each title, on shared scales."""
    across = 3 if len(titles) in (5, 6, 9) else min(len(titles), 4)
    down = math.ceil(len(titles) / across)
    row_height = 1.7 if down > 1 else 2.4  # inches
    height = (2.6 if polar else row_height) * down + 0.7
    figure = Figure((max(6.5, 2.6 * across), height), layout="constrained")
    axes: list[Axes] = []
    for place, name in enumerate(titles, 1):
        shared: dict[str, Any] = (
            {"sharex": axes[0], "sharey": axes[0]} if axes and not polar else {}
        )
        axes.append(figure.add_subplot(down, across, place, polar=polar, **shared))
        axes[-1].set_title(wrapped(name, 32), fontweight="bold")
    return figure, axes


def wrapped(name: str, width: int) -> str:
    """Wrap a name onto at most three lines."""
    return textwrap.fill(name, width, max_lines=3, placeholder="…")


def whole_numbers(axes: Axes) -> None:
    """Put the ticks of the x axis on whole numbers."""
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def line_style(number: int) -> dict[str, Any]:
    """Return a line's colour, with a mark and dashes that tell lines apart in grey too."""
    return {"color": DISTINCT[number], "marker": _MARKERS[number], "linestyle": _DASHES[number]}


def set_side_by_side(figure: Figure, axes: Axes, gap: float) -> None:
    """Shift a chart's lines `gap` points apart on the page, so that no error bar hides another."""
    middle = (len(axes.containers) - 1) / 2
    for number, line in enumerate(axes.containers):
        shift = offset_copy(axes.transData, figure, gap * (number - middle), units="points")
        for part in line.get_children():
            part.set_transform(shift)


def named_lines(
    lines: Mapping[str, Series], x: str, y: str, ticks: Mapping[float, str] | None = None
) -> Figure:
    """Draw lines in one chart while each can have its own style, and else in a panel each."""
    shown = dict(list(lines.items())[:MOST_PANELS])
    is_single = len(shown) <= MOST_LINES
    if is_single:
        figure, only = single()
        axes = [only] * len(shown)
    else:
        figure, axes = panels(list(shown))
    handles: list[Any] = []
    for number, (panel, line) in enumerate(zip(axes, shown.values(), strict=True)):
        handles.append(
            panel.errorbar(
                line.x,
                line.y,
                line.spread,
                **line_style(number if is_single else 0),
                markersize=4,
                capsize=2,
                markevery=max(1, len(line.x) // 15),
            )
        )
        if ticks:
            panel.set_xticks(list(ticks), list(ticks.values()), rotation=0 if is_single else 45)
        else:
            whole_numbers(panel)
    if is_single:
        figure.legend(handles, [wrapped(name, 30) for name in shown], loc="outside right upper")
        axes[0].set(xlabel=x, ylabel=y)
    else:
        figure.supxlabel(x)
        figure.supylabel(y)
    return figure


def cut_note(count: int) -> str:
    """Return a caption's sentence on the panels that were left out, if any were."""
    return f" The first {MOST_PANELS} of {count} are shown." if count > MOST_PANELS else ""
