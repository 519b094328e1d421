"""The report as one HTML page that needs no other file."""

import base64
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import all_plots
from blacksmith.analysis.report.findings import findings
from blacksmith.analysis.report.provenance import recipes
from blacksmith.analysis.tables.candidates import candidate_tables, candidates_as
from blacksmith.analysis.tables.layout import Table
from blacksmith.common.facts import Advice

_KINDS = {
    ".tex": ("LaTeX", "application/x-tex"),
    ".csv": ("CSV", "text/csv"),
    ".pdf": ("PDF", "application/pdf"),
    ".png": ("PNG", "image/png"),
}
_NAMES_SHARE = 48  # percent of the window's width
_LONGEST_NAME = 24  # letters on one line
_SHORT_NAME_PIXELS = 130
_LETTER_PIXELS = 9
_PADDING_PIXELS = 22
_PAPER_PIXELS = 700  # the width of A4 within a browser's margins

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


class File(NamedTuple):
    """A file that the page holds within itself."""

    name: str
    content: bytes

    @property
    def kind(self) -> str:
        return _KINDS[Path(self.name).suffix][0]

    @property
    def address(self) -> str:
        media_type = _KINDS[Path(self.name).suffix][1]
        return f"data:{media_type};base64,{base64.b64encode(self.content).decode()}"


class ShownTable(NamedTuple):
    """A table, and the same as files."""

    table: Table
    files: list[File]

    @property
    def name_styles(self) -> list[str]:
        """Place the columns of names. They stay in view, so they get only a part of the width."""
        widths = self._widths()[: self.table.label_count]
        claims = [min(width, _SHORT_NAME_PIXELS) for width in widths]  # the long ones wrap first
        styles, left = [], ["0px"]
        for width, claim in zip(widths, claims, strict=True):
            on_screen = f"min({width}px, {_NAMES_SHARE * claim / sum(claims):.1f}vw)"
            place = f"--width: {on_screen}; --left: calc({' + '.join(left)})"
            styles.append(f"{place}; --print-width: {width}px")
            left.append(on_screen)
        return styles

    @property
    def print_zoom(self) -> float:
        return round(min(1, _PAPER_PIXELS / sum(self._widths())), 3)

    def _widths(self) -> list[int]:
        """Return each column's width in pixels. A long name is wrapped."""
        table = self.table
        rows = [*table.header, *([cell.text for cell in row] for row in table.body)]
        letters = [max(map(len, column)) for column in zip(*rows, strict=True)]
        letters[: table.label_count] = [min(n, _LONGEST_NAME) for n in letters[: table.label_count]]
        return [_LETTER_PIXELS * count + _PADDING_PIXELS for count in letters]


def as_page(summary: Summary, results: ShownTable | None, digits: int) -> str:
    """Return the whole report. `digits` is for the accuracies outside the table of results."""
    facts = summary.facts
    plots = [
        (
            plot.caption,
            *(File(f"{plot.name}.{kind}", plot.rendered(kind)) for kind in ("png", "pdf")),
        )
        for plot in all_plots(summary)
    ]
    return _ENVIRONMENT.get_template("page.html.jinja").render(
        name=facts.name,
        answers=facts.searches,
        findings=findings(summary, digits),
        results=results,
        candidates=[_candidates(advice, digits) for advice in facts.searches if advice.candidates],
        plots=plots,
        compute=compute_spent(summary.results.runs),
        failures=_failures(summary.results.runs),
        recipes=list(recipes(summary)),
        origins=facts.origins,
        sweep_files=facts.all_sweep_files,
        environments=facts.environments,
    )


def _candidates(advice: Advice, digits: int) -> ShownTable:
    (table,) = candidate_tables(advice, digits)
    files = [
        File(f"candidates.{ending}", candidates_as([advice], kind, digits).encode())
        for ending, kind in (("tex", "latex"), ("csv", "csv"))
    ]
    return ShownTable(table, files)


def compute_spent(runs: pd.DataFrame) -> dict[str, str]:
    """Sum up the runs and their time. Saved time is the epochs not run, at each run's pace."""
    lines = {"Runs": f"{len(runs)}"}
    if "outcome" in runs:
        counts = runs["outcome"].value_counts()
        lines["Runs"] += f" ({', '.join(f'{n} {outcome}' for outcome, n in counts.items())})"
    for column, name in (("train_seconds", "Training"), ("probe_seconds", "Probing")):
        if column in runs:
            lines[name] = _duration(runs[column].sum())
    if {"epochs", "epochs_done", "outcome", "train_seconds"} <= set(runs.columns):
        lines["Epochs trained"] = f"{runs['epochs_done'].sum():.0f}"
        left = (runs["epochs"] - runs["epochs_done"]).clip(lower=0)
        seconds = left * runs["train_seconds"] / runs["epochs_done"]
        for name, outcomes in (
            ("stopping lost runs", ["collapsed", "never_robust", "diverged"]),
            ("ASHA", ["pruned"]),
        ):
            if not (stopped := runs["outcome"].isin(outcomes)).any():
                continue
            lines[f"Saved by {name}"] = (
                f"{left[stopped].sum():.0f} epochs, about {_duration(seconds[stopped].sum())}"
            )
    return lines


def _failures(runs: pd.DataFrame) -> list[str]:
    if not {"error", "cell", "seed"} <= set(runs.columns):
        return []
    return [
        f"{run.cell} seed={run.seed}: {run.error}"
        for run in runs[runs["error"].notna()].itertuples()
    ]


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.0f} s"
