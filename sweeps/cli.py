"""The `blacksmith` command. Each command imports what it needs, so that --help is quick."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from sweeps.interrupts import Interrupted, interruptible

app = typer.Typer(
    help="Sweeps of fast adversarial training on Ray Tune.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Folder = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's or a run's folder.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join, such as auto.")]
TrackingUri = Annotated[
    str | None, typer.Option(help="An MLflow server. By default MLFLOW_TRACKING_URI, or SQLite.")
]
Parallel = Annotated[
    int | None, typer.Option(min=1, help="The most runs at once. By default as many as fit.")
]
Format = Annotated[str, typer.Option(help="terminal, markdown, latex, csv or html.")]
Unit = Annotated[
    str | None, typer.Option(help="percent or fraction, where a file could be either.")
]


def _settings(example: str) -> Any:
    return typer.Argument(metavar="[KEY=VALUE]...", help=f"Such as {example}.")


@app.command()
def run(
    sweep: Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep file or a preset.")],
    overrides: Annotated[list[str] | None, _settings("base.epochs=5 or seeds=[0,1]")] = None,
    out: Annotated[
        str | None,
        typer.Option(help="A folder, or an s3:// or gs:// URI. By default results/NAME."),
    ] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    parallel: Parallel = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and start none.")
    ] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="A dry run that also times a few steps.")
    ] = False,
) -> None:
    """Run a sweep. The same command again resumes it."""
    from sweeps.sweep_file.reading import read_sweep

    settings = read_sweep(sweep, overrides or [])
    if dry_run or estimate:
        from sweeps.commands.dry_run import planned_runs

        print(planned_runs(settings, out, estimate, parallel), end="")
        return
    from sweeps.commands.run import launch

    _show_and_exit(partial(launch, settings, out, address, tracking_uri, parallel))


@app.command()
def train(
    out: Annotated[str, typer.Option(help="The run's folder.")],
    settings: Annotated[
        list[str] | None, _settings("data=digits model=small_cnn method=n_fgsm epsilon=0.2")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Train and test one run, in this process."""
    from sweeps.commands.train import train

    with redirect_stdout(sys.stderr):
        result = train(settings or [], out=out, device=device)
    _show(sys.stdout, result)
    _exit_by(result)


@app.command()
def doctor(
    out: Annotated[
        str, typer.Option(help="The folder or bucket that sweeps will write into.")
    ] = "results",
    address: Address = None,
    tracking_uri: TrackingUri = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Check this machine, or each kind of node in a cluster."""
    from sweeps.commands.doctor import doctor

    say = partial(print, file=sys.stdout, flush=True)
    with redirect_stdout(sys.stderr):
        has_passed = doctor(out, address, tracking_uri, device, say)
    raise typer.Exit(0 if has_passed else 1)


@app.command()
def status(folder: Folder) -> None:
    """Show the progress, outcomes and errors of a sweep."""
    from sweeps.commands.status import status

    print(status(folder), end="")


@app.command()
def evaluate(
    target: Annotated[
        str,
        typer.Argument(
            metavar="DIR|MODEL",
            help="A sweep's or a run's folder. Or a model from elsewhere: a TorchScript or "
            "torch.export file, or a built-in or timm name.",
        ),
    ],
    settings: Annotated[
        list[str] | None, _settings("data=cifar10 epsilon=8/255, for a model from elsewhere")
    ] = None,
    attacks: Annotated[
        str | None,
        typer.Option(help="Such as pgd50,cascade. By default the sweep's own, or else cascade."),
    ] = None,
    images: Annotated[int | None, typer.Option(help="Test only the first so many.")] = None,
    epsilon: Annotated[str | None, typer.Option(help="Other radii, such as 2/255,4/255.")] = None,
    step: Annotated[str | None, typer.Option(help="PGD's step. By default ε/4.")] = None,
    judge: Annotated[
        str | None, typer.Option(help="PGD's iterates that count: any or last.")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="selected, best or last.")] = None,
    audit: Annotated[
        int | None, typer.Option(help="Run AutoAttack on so many of the cascade's survivors.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="A folder that keeps the results of a model from elsewhere.")
    ] = None,
    format: Format = "terminal",
    address: Address = None,
    tracking_uri: TrackingUri = None,
    parallel: Parallel = None,
) -> None:
    """Test a run, a sweep or a model from elsewhere. Nothing in a folder is measured twice."""
    from sweeps.commands.evaluate import attacks_from_flags, evaluate_and_show, names_a_model
    from sweeps.own_analysis import formats

    format = formats.checked_format(format)
    options = {
        "images": images,
        "epsilon": epsilon,
        "step": step,
        "judge": judge,
        "weights": weights,
        "audit": audit,
    }
    of_models = {"KEY=VALUE": settings, "--out": out}
    of_folders = {
        "--weights": weights,
        "--address": address,
        "--tracking-uri": tracking_uri,
        "--parallel": parallel,
    }
    if names_a_model(target, of_models, of_folders):
        from sweeps.commands.evaluate_model import evaluate_from_elsewhere

        chosen = attacks_from_flags(None, attacks, options)
        _show_and_exit(
            partial(evaluate_from_elsewhere, target, settings or [], chosen, out), format
        )
    else:
        chosen = attacks_from_flags(target, attacks, options)
        work = partial(evaluate_and_show, target, chosen, address, tracking_uri, parallel)
        _show_and_exit(work, format)


@app.command()
def report(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Sweep folders, or CSV or Parquet files."),
    ],
    format: Format = "terminal",
    layout: Annotated[str | None, typer.Option(help="A paper's: blacksmith or fastat.")] = None,
    rows: Annotated[str, typer.Option(help="Settings, such as model,method.")] = "",
    columns: Annotated[str, typer.Option(help="Settings, such as epsilon or dataset,metric.")] = "",
    metrics: Annotated[str, typer.Option(help="Such as clean,autoattack,train_seconds.")] = "",
    pool: Annotated[
        str, typer.Option(help="Settings to average over, as if they were seeds.")
    ] = "",
    ddof: Annotated[
        int, typer.Option(help="1 for the sample deviation, 0 for the population's.")
    ] = 1,
    ci: Annotated[bool, typer.Option("--ci", help="Add each mean's confidence interval.")] = False,
    confidence: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    baseline: Annotated[str | None, typer.Option(help="Add differences from this row.")] = None,
    compare: Annotated[
        str | None, typer.Option(help="Add published figures: blacksmith, fastat or a file.")
    ] = None,
    unit: Unit = None,
    plots: Annotated[Path | None, typer.Option(help="Write plots here, as PNG and PDF.")] = None,
) -> None:
    """Print mean ± standard deviation over seeds."""
    from sweeps.own_analysis import analysis
    from sweeps.storage.frames import refreshed

    results = analysis.load(*map(refreshed, sources), unit=unit)
    options = {"layout": layout, "rows": rows, "columns": columns, "metrics": metrics, "pool": pool}
    statistics = {"ddof": ddof, "ci": ci, "confidence": confidence, "baseline": baseline}
    text = analysis.report(
        results, format=format, bold=sys.stdout.isatty(), compare=compare, **options, **statistics
    )
    print(text, end="")
    if format.lower() == "csv":
        _print_what_csv_lacks(results)
    if plots is not None:
        files = analysis.save_plots(results, out=plots, **options)
        print(f"Wrote {len(files)} files into {plots}", file=sys.stderr)


@app.command()
def replay(
    curves: Annotated[
        str, typer.Argument(metavar="CURVES", help="A CSV or Parquet file, or a sweep.")
    ],
    format: Annotated[str, typer.Option(help="terminal or csv.")] = "terminal",
    asha: Annotated[bool, typer.Option("--asha", help="Replay ASHA too.")] = False,
    grace: Annotated[float | None, typer.Option(help="ASHA's, as a share of the epochs.")] = None,
    reduction: Annotated[float | None, typer.Option(help="ASHA's.")] = None,
    quorum: Annotated[int | None, typer.Option(help="ASHA's.")] = None,
    orders: Annotated[int, typer.Option(help="Random arrival orders to average ASHA over.")] = 100,
    probe_size: Annotated[
        int | None, typer.Option(help="Where the file has no such column.")
    ] = None,
    classes: Annotated[int | None, typer.Option(help="Where the file has no such column.")] = None,
    unit: Unit = None,
) -> None:
    """Show what the stopping rules would have done on recorded curves."""
    from sweeps.commands.replay import replay

    given = {"grace": grace, "reduction": reduction, "quorum": quorum}
    asha_settings = {key: value for key, value in given.items() if value is not None} or asha
    outcome = replay(
        curves, asha=asha_settings, orders=orders, probe_size=probe_size, classes=classes, unit=unit
    )
    print(outcome.text(format), end="")
    for note in outcome.notes if format == "csv" else ():
        print(f"note: {note}", file=sys.stderr)


@app.command()
def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    weights: Annotated[str, typer.Option(help="selected, best or last.")] = "selected",
) -> None:
    """Write a model that loads without this package."""
    from trainable.exporting import export

    print(*export(run, folder, weights=weights), sep="\n")


@app.command()
def ui(folder: Folder, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI for a sweep, on loopback."""
    from sweeps.commands.ui import serve

    raise typer.Exit(serve(folder, port))


@app.command("list")
def list_(
    kind: Annotated[str, typer.Argument(help="methods, presets, models or attacks.")],
) -> None:
    """List methods, presets, models or attacks."""
    from sweeps.commands.listing import catalogue

    print(catalogue(kind), end="")


def _show_and_exit(work: Callable[[Callable[[Any], None]], Any], format: str = "terminal") -> None:
    """Standard output gets the table alone, though Ray and users' methods print there too."""
    show = partial(_show, sys.stdout, format=format)
    with redirect_stdout(sys.stderr):
        result = work(show)
    _exit_by(result)


def _show(out: TextIO, result: Any, format: str = "terminal") -> None:
    from sweeps.own_analysis import analysis

    results = analysis.Results(result.runs, result.epochs)
    table = analysis.report(results, format=format, bold=out.isatty())
    if result.searches:
        print(result.searches, file=out if format == "terminal" else sys.stderr)
    print(table, end="", file=out, flush=True)
    if format == "csv":
        _print_what_csv_lacks(results)


def _print_what_csv_lacks(results: Any) -> None:
    for note in results.listed("notes"):
        print(f"note: {note}", file=sys.stderr)
    runs = results.runs
    if "masking" in runs:
        flagged = runs["masking"].dropna().astype(str).str.split("; ").explode()
        for sign, count in flagged[flagged != ""].value_counts().items():
            print(f"note: masking check, {sign}: {count} of {len(runs)} runs", file=sys.stderr)


def _exit_by(result: Any) -> None:
    for name, cause in result.failures.items():
        print(f"error: {name} failed: {cause}", file=sys.stderr)
    if result.failures:
        print(
            f"`blacksmith status` on {result.folder} gives the tracebacks. The same command "
            "tries again.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def main() -> None:
    """Run the command, and turn expected errors into one message and an exit code."""
    from sweeps.own_analysis import analysis
    from trainable.errors import InputError
    from trainable.redaction import redacted

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ± and ε, whatever the locale
    try:
        with interruptible():
            app(prog_name="blacksmith")
    except Interrupted as interrupt:
        if sys.argv[1:2] in (["run"], ["train"], ["evaluate"]):
            print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(interrupt.exit_code)
    except (InputError, analysis.InputError) as error:
        print(f"error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(1)
