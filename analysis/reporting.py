"""Tables, the HTML report and plots, from any sources that `load` reads."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from .errors import InputError
from .loading import Results, Source, load
from .summary import Summary
from .tables import formats
from .tables.figures import figures_of, long_form
from .tables.layout import METRIC, lay_out
from .tables.options import Options

NOTHING_YET = "No run is ready for the table yet."


def report(*sources: Source, format: str = "terminal", bold: bool = False, **options: Any) -> str:
    """The table as text. `options` are the flags of `blacksmith report`, such as `ddof=0`.

    `bold` marks a terminal table's best with escape codes, and not with a star.
    """
    kind = formats.checked_format(format)
    chosen = Options(**options)
    summary = _summary(load(*sources), chosen)
    figures = figures_of(summary, chosen) if len(summary) else {}
    if kind == "csv":
        return formats.as_csv(long_form(summary, figures))
    table = lay_out(summary, figures, chosen) if len(summary) else None
    if kind == "html":
        from .page import as_page  # matplotlib takes half a second to import

        return as_page(summary, table)
    if table is None:
        return "\n".join([NOTHING_YET, *summary.results.listed("notes")]) + "\n"
    if kind == "terminal":
        return formats.as_text(table, bold)
    return formats.as_markdown(table) if kind == "markdown" else formats.as_latex(table)


def summarize(*sources: Source, **options: Any) -> pd.DataFrame:
    """The table's numbers, with a row per group and metric as in the CSV format."""
    chosen = Options(**options)
    summary = _summary(load(*sources), chosen)
    return long_form(summary, figures_of(summary, chosen) if len(summary) else {})


def save_plots(*sources: Source, out: str | os.PathLike[str], **options: Any) -> list[Path]:
    """Write every plot that the runs allow into `out`, as PNG and as PDF."""
    from .plots import all_plots

    folder = Path(out).expanduser()
    files = []
    folder.mkdir(parents=True, exist_ok=True)
    for plot in all_plots(_summary(load(*sources), Options(**options))):
        for kind in ("png", "pdf"):
            files.append(folder / f"{plot.name}.{kind}")
            files[-1].write_bytes(plot.rendered(kind))
    return files


def _summary(results: Results, options: Options) -> Summary:
    keys = [key for key in (*options.rows, *options.columns) if key != METRIC]
    if options.layout == "blacksmith" and "epsilon" in results.runs:
        keys.append("epsilon")
    summary = Summary(results, keys, options.metrics, options.pool)
    if len(summary) and not summary.metrics and "outcome" not in summary.runs:
        raise InputError(
            "found no column of results, such as clean or pgd10. Name yours with --metrics"
        )
    if options.layout == "blacksmith" and not options.metrics:
        accuracies = [metric for metric in summary.metrics if summary.role(metric) == "accuracy"]
        wanted = ("clean", "pgd30x3" if "pgd30x3" in accuracies else summary.robust_metric)
        summary.metrics = [m for m in accuracies if m in wanted or summary.stem(m) in wanted]
    return summary
