"""The commands that make tables and figures. A flag that is None leaves the choice to a spec."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from blacksmith.common.errors import InputError
from blacksmith.sweeps.cli.options import Unit
from blacksmith.sweeps.cli.showing import print_what_csv_lacks

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="Sweep folders, or CSV or Parquet files.")
]
Spec = Annotated[
    Path | None,
    typer.Option(help="A YAML file with these options, and with names, order and more."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(help="Show only these, as in method=n_fgsm,pgd2. It may be repeated."),
]
Pool = Annotated[str | None, typer.Option(help="Settings to average over, as if they were seeds.")]
Ddof = Annotated[
    int | None,
    typer.Option(help="1 for the sample deviation (the default), 0 for the population's."),
]
Confidence = Annotated[float | None, typer.Option(help="Of the intervals. By default 0.95.")]


def report(
    context: typer.Context,
    sources: Sources,
    format: Annotated[
        str | None, typer.Option(help="terminal (the default), markdown, latex, csv or html.")
    ] = None,
    spec: Spec = None,
    layout: Annotated[str | None, typer.Option(help="A paper's: blacksmith or fastat.")] = None,
    rows: Annotated[str | None, typer.Option(help="Settings, such as model,method.")] = None,
    columns: Annotated[
        str | None, typer.Option(help="Settings, such as epsilon or dataset,metric.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(help="Such as clean,autoattack,train_seconds.")
    ] = None,
    only: Only = None,
    hide: Annotated[
        str | None, typer.Option(help="Settings, and n, collapsed, marks or notes.")
    ] = None,
    digits: Annotated[
        int | None, typer.Option(help="After the decimal point. By default 2.")
    ] = None,
    caption: Annotated[str | None, typer.Option(help="In place of the usual one.")] = None,
    label: Annotated[str | None, typer.Option(help="For LaTeX, such as tab:main.")] = None,
    pool: Pool = None,
    ddof: Ddof = None,
    ci: Annotated[bool, typer.Option("--ci", help="Add each mean's confidence interval.")] = False,
    confidence: Confidence = None,
    baseline: Annotated[str | None, typer.Option(help="Add differences from this row.")] = None,
    compare: Annotated[
        str | None, typer.Option(help="Add published figures: blacksmith, fastat or a file.")
    ] = None,
    unit: Unit = None,
    candidates: Annotated[
        bool, typer.Option("--candidates", help="List a search's candidates instead.")
    ] = False,
    plots: Annotated[
        Path | None, typer.Option(help="Write the report's plots here, as PNG and PDF.")
    ] = None,
) -> None:
    """Print mean ± standard deviation over seeds."""
    from blacksmith.analysis import reporting
    from blacksmith.analysis.choices.options import Options
    from blacksmith.analysis.choices.selection import selected
    from blacksmith.analysis.reading.loading import load
    from blacksmith.analysis.tables.formats import checked_format

    chosen = dict(Options.of(**_options(context, but=("plots", "candidates"))))
    results = load(*sources, unit=chosen["unit"])
    print(
        reporting.report(results, bold=sys.stdout.isatty(), candidates=candidates, **chosen), end=""
    )
    answers = selected(results, chosen["only"], {}).searches
    if answers and checked_format(chosen["format"]) == "terminal":
        print(f"\n{answers}")
    if chosen["format"].lower() == "csv":
        print_what_csv_lacks(results)
    if plots is not None:
        files = reporting.save_plots(results, out=plots, **chosen)
        print(f"Wrote {len(files)} files into {plots}", file=sys.stderr)


def plot(
    context: typer.Context,
    sources: Sources,
    out: Annotated[Path, typer.Option(help="A .pdf or .png file.")] = Path("figure.pdf"),
    x: Annotated[
        str | None, typer.Option(help="epoch (the default), or a setting such as optimizer.lr.")
    ] = None,
    y: Annotated[
        str | None,
        typer.Option(help="Metrics. By default val_pgd by epoch, and else the strongest attack."),
    ] = None,
    spec: Spec = None,
    only: Only = None,
    pool: Pool = None,
    ddof: Ddof = None,
    ci: Annotated[
        bool, typer.Option("--ci", help="Show confidence intervals, not deviations.")
    ] = False,
    confidence: Confidence = None,
    width: Annotated[
        float | None, typer.Option(help="In inches. By default 3.25, a column.")
    ] = None,
    unit: Unit = None,
) -> None:
    """Draw a figure for a paper, and print its caption."""
    from blacksmith.analysis import reporting

    print(reporting.plot(*sources, out=out, **_options(context, but=("out",))))


def _options(context: typer.Context, but: tuple[str, ...]) -> dict[str, Any]:
    """Return a command's flags as the options of a table or a figure."""
    flags = {key: value for key, value in context.params.items() if key not in ("sources", *but)}
    return flags | {"only": _values(flags["only"]), "ci": flags["ci"] or None}


def _values(words: list[str] | None) -> dict[str, list[str]] | None:
    chosen: dict[str, list[str]] = {}
    for word in words or ():
        setting, equals, values = word.partition("=")
        if not equals:
            raise InputError(f"--only {word}: expected SETTING=VALUES, such as method=n_fgsm,pgd2")
        chosen.setdefault(setting, []).extend(value.strip() for value in values.split(","))
    return chosen or None
