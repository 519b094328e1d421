"""How a command prints its table, and ends."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, TextIO

import typer

if TYPE_CHECKING:
    from blacksmith.analysis.reading.loading import Results
    from blacksmith.sweeps.commands.results import Show, SweepResult


def show_and_exit(work: Callable[["Show"], "SweepResult"], format: str = "terminal") -> None:
    """Do a command's work, and keep all but its table off standard output."""
    show = partial(show_table, sys.stdout, format=format)
    with redirect_stdout(sys.stderr):
        result = work(show)
    exit_by(result)


def show_table(out: TextIO, result: "SweepResult", format: str = "terminal") -> None:
    """Print what `run`, `train` or `evaluate` has found."""
    from blacksmith.analysis.reading.loading import Results
    from blacksmith.analysis.reporting import report

    results = Results(result.runs, result.epochs)
    table = report(results, format=format, bold=out.isatty())
    beside = out if format == "terminal" else sys.stderr
    if result.progress:
        print(result.progress, file=beside)
    print(table, end="", file=out, flush=True)
    if result.searches:
        print(f"\n{result.searches}", file=beside, flush=True)
    if format == "csv":
        print_what_csv_lacks(results)


def print_what_csv_lacks(results: "Results") -> None:
    """Print the notes and the signs of masking to standard error."""
    for note in results.facts.notes:
        print(f"note: {note}", file=sys.stderr)
    runs = results.runs
    if "masking" in runs:
        flagged = runs["masking"].dropna().astype(str).str.split("; ").explode()
        for sign, count in flagged[flagged != ""].value_counts().items():
            print(f"note: masking check, {sign}: {count} of {len(runs)} runs", file=sys.stderr)


def exit_by(result: "SweepResult") -> None:
    """Name each run that failed, and exit with 1 if any did."""
    for name, cause in result.failures.items():
        print(f"error: {name} failed: {cause}", file=sys.stderr)
    if result.failures:
        print(
            f"`blacksmith status` on {result.folder} gives the tracebacks. The same command "
            "tries again.",
            file=sys.stderr,
        )
        raise typer.Exit(1)
