"""Tables, the HTML report and plots, from any sources that `load` reads."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from blacksmith.analysis.choices.naming import Naming
from blacksmith.analysis.choices.options import Keywords, Options
from blacksmith.analysis.choices.selection import check_names, selected
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.reading.loading import Results, Source, load
from blacksmith.analysis.report.display import Shown, page_view, table_view
from blacksmith.analysis.tables import formats
from blacksmith.analysis.tables.candidates import candidates_as
from blacksmith.analysis.tables.figures import figures_of, long_form
from blacksmith.analysis.tables.layout import METRIC, digits_of_accuracies, lay_out
from blacksmith.common.errors import InputError

NOTHING_YET = "No run is ready for the table yet."


def report(
    *sources: Source,
    format: str | None = None,
    bold: bool = False,
    candidates: bool = False,
    **options: Unpack[Keywords],
) -> str:
    """Return the table as text, by default for a terminal. A notebook shows that as a table.

    `options` are the keys of a spec file, such as `ddof=0`, or `spec` with the path of one. `bold`
    marks a terminal table's best with escape codes, and not with a star. With `candidates`, the
    table is that of the searches' candidates.
    """
    chosen = Options.of(format=format, **options)
    kind = formats.checked_format(chosen.format)
    results = load(*sources, unit=chosen.unit)
    if kind == "html":  # the page has the candidates in any case
        page = _page(results, chosen)
        return Shown(page, partial(page_view, page))
    if candidates:
        return Shown(_candidates(results, chosen, kind))
    return _table_as(kind, results, chosen, bold)


def _table_as(kind: str, results: Results, options: Options, bold: bool = False) -> str:
    summary = _for_a_table(results, options, is_for_print=kind == "latex")
    figures = figures_of(summary, options) if len(summary) else {}
    if kind == "csv":
        return Shown(formats.as_csv(long_form(summary, figures)))
    if not len(summary):
        return Shown("\n".join([NOTHING_YET, *summary.facts.notes]) + "\n")
    table = lay_out(summary, figures, options)
    views = dict if kind == "latex" else partial(table_view, table)
    return Shown(formats.as_kind(table, kind, bold), views)


def _page(results: Results, options: Options) -> str:
    from blacksmith.analysis.report.page import File, ShownTable, as_page  # matplotlib is slow

    summary = _for_a_table(results, options)
    shown = None
    if len(summary):
        figures = figures_of(summary, options)
        files = [
            File("results.tex", _table_as("latex", results, options).encode()),
            File("results.csv", formats.as_csv(long_form(summary, figures)).encode()),
        ]
        shown = ShownTable(lay_out(summary, figures, options), files)
    return as_page(summary, shown, digits_of_accuracies(summary, options))


def _candidates(results: Results, options: Options, kind: str) -> str:
    summary = _for_a_table(results, options)
    if not any(advice.candidates for advice in summary.facts.searches):
        raise InputError("candidates: these results are not those of a search")
    return candidates_as(summary.facts.searches, kind, digits_of_accuracies(summary, options))


def summarize(*sources: Source, **options: Unpack[Keywords]) -> pd.DataFrame:
    """Return the table's numbers, with a row per group and metric as in the CSV format."""
    chosen = Options.of(**options)
    summary = _for_a_table(load(*sources, unit=chosen.unit), chosen)
    return long_form(summary, figures_of(summary, chosen) if len(summary) else {})


def save_plots(
    *sources: Source, out: str | os.PathLike[str], **options: Unpack[Keywords]
) -> list[Path]:
    """Write every plot that the runs allow into the folder `out`, as PNG and as PDF."""
    from blacksmith.analysis.plots import all_plots

    folder = Path(out).expanduser()
    files = []
    folder.mkdir(parents=True, exist_ok=True)
    chosen = Options.of(**options)
    for plot in all_plots(_for_a_table(load(*sources, unit=chosen.unit), chosen)):
        for kind in ("png", "pdf"):
            files.append(folder / f"{plot.name}.{kind}")
            plot.write(files[-1])
    return files


def plot(
    *sources: Source, out: str | os.PathLike[str] | None = None, **options: Unpack[Keywords]
) -> str:
    """Write one figure for a paper into the .pdf or .png file `out`, and return its caption.

    It shows `y` against `x`, which is "epoch" or a setting. `options` are those of `report`.
    A notebook shows what is returned as the figure, so `out` can be left out there.
    """
    from blacksmith.analysis.plots import canvas, paper

    file = None if out is None else Path(out).expanduser()
    if file:
        canvas.picture_kind(file)
    chosen = Options.of(**options)
    is_by_epoch = chosen.x == "epoch"
    keys, metrics = ([], []) if is_by_epoch else ([chosen.x], chosen.y)
    summary = _summary(load(*sources, unit=chosen.unit), chosen, keys, metrics, is_for_print=True)
    if not len(summary):
        raise InputError("no run is ready for a figure yet")
    made = (paper.curves if is_by_epoch else paper.against_setting)(summary, chosen)
    if file:
        made.write(file, dpi=300)
    return Shown(made.caption, lambda: {"image/png": made.rendered("png", dpi=200)})


def _summary(
    results: Results,
    options: Options,
    keys: Sequence[str],
    metrics: Sequence[str],
    is_for_print: bool,
) -> Summary:
    check_names(results, options.names)
    as_in_papers = is_for_print if options.paper_names is None else options.paper_names
    shown = selected(results, options.only, options.order)
    naming = Naming(as_in_papers, options.names)
    return Summary(shown, keys, metrics, options.pool, naming, options.confidence)


def _for_a_table(results: Results, options: Options, is_for_print: bool = False) -> Summary:
    keys = [key for key in (*options.rows, *options.columns) if key != METRIC]
    if options.layout == "blacksmith" and "epsilon" in results.runs:
        keys.append("epsilon")
    summary = _summary(results, options, keys, options.metrics, is_for_print)
    if len(summary) and not summary.metrics and "epochs_done" not in summary.runs:
        raise InputError(
            "found no column of results, such as clean or pgd10. Name yours with --metrics"
        )
    if is_for_print and options.layout is None and not options.metrics:
        summary.metrics = [metric for metric in summary.metrics if metric != "peak_memory_gb"]
    if options.layout == "blacksmith" and not options.metrics:
        accuracies = [metric for metric in summary.metrics if summary.role(metric) == "accuracy"]
        wanted = ("clean", "pgd30x3" if "pgd30x3" in accuracies else summary.robust_metric)
        summary.metrics = [m for m in accuracies if m in wanted or summary.stem(m) in wanted]
    return summary
