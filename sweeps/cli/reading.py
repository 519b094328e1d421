"""The commands that read what has been stored."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from blacksmith.sweeps.cli.options import Folder, Recipe, Seed, TrackingUri, Unit, Weights


def status(
    folder: Folder,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep showing it until the launch ends.")
    ] = False,
) -> None:
    """Show the progress, time left, outcomes and errors of a sweep."""
    from blacksmith.sweeps.commands import status

    if watch:
        status.watch(folder)
    else:
        print(status.status(folder), end="")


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
    from blacksmith.sweeps.commands.replay import replay

    given = {"grace": grace, "reduction": reduction, "quorum": quorum}
    asha_settings = {key: value for key, value in given.items() if value is not None} or asha
    outcome = replay(
        curves, asha=asha_settings, orders=orders, probe_size=probe_size, classes=classes, unit=unit
    )
    print(outcome.text(format), end="")
    for note in outcome.notes if format == "csv" else ():
        print(f"note: {note}", file=sys.stderr)


def export(
    folder: Folder,
    out: Annotated[Path, typer.Argument(metavar="[OUT]", help="A new or empty folder.")] = Path(
        "exported"
    ),
    best: Annotated[
        bool, typer.Option("--best", help="The most robust run on the validation images.")
    ] = False,
    recipe: Recipe = None,
    seed: Seed = None,
    weights: Weights = "selected",
) -> None:
    """Write a model that loads without this package."""
    from blacksmith.sweeps.commands.best import best_run
    from blacksmith.sweeps.storage.choosing import only_run, runs_in
    from blacksmith.sweeps.storage.sweep_folder import SweepFolder
    from blacksmith.trainable.exporting import export_from

    stored = SweepFolder.at(folder)
    if stored.is_sweep or recipe is not None or seed is not None:
        runs = runs_in(folder, recipe, seed)
        say = partial(print, file=sys.stderr)
        run = best_run(runs, say) if best else only_run(runs, "--best, or with --recipe and --seed")
        say(f"Exporting {run.entry.name} ({run.entry.run_id}, {run.record.outcome})")
    else:
        (run,) = stored.runs()  # it may be unfinished
    print(*export_from(run.folder, out, weights), sep="\n")


def trust(folder: Folder) -> None:
    """Let this machine run the models and attacks that a folder brings along."""
    from blacksmith.sweeps.commands.trusting import trust

    names = trust(folder)
    print(f"Now trusted: {'; '.join(names)}" if names else f"{folder} holds no code.")


def clean(
    folder: Folder,
    run: Annotated[
        list[str] | None,
        typer.Option(help="Also delete the unlisted run with this id. It may be repeated."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Say what a sweep's folder can make again, and ask whether to delete it."""
    from blacksmith.sweeps.commands.clean import clean

    clean(folder, run or [], print, lambda: yes or typer.confirm("Delete these?"))


def ui(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Sweeps, or a folder of sweeps.")
    ],
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Show sweeps in MLflow, on this machine only."""
    from blacksmith.sweeps.commands.ui import serve

    raise typer.Exit(serve(folders, port))


def log_models(
    folder: Folder, recipe: Recipe = None, seed: Seed = None, tracking_uri: TrackingUri = None
) -> None:
    """Log the models of a sweep's runs in MLflow, and print their URIs."""
    from blacksmith.sweeps.commands.log_models import log_models

    for name, uri in log_models(folder, recipe, seed, tracking_uri).items():
        print(f"{uri}  {name}")


def verify(
    folder: Folder,
    runs: Annotated[int, typer.Option(min=0, help="How many to test again, drawn by chance.")] = 5,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Check every run's files, and test some runs again to see that their figures hold."""
    from blacksmith.sweeps.commands.verify import verify

    raise typer.Exit(0 if verify(folder, runs, device, partial(print, flush=True)) else 1)
