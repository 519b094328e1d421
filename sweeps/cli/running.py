"""The commands that train and test."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from blacksmith.sweeps.cli.options import Address, Format, Parallel, TrackingUri, settings_argument
from blacksmith.sweeps.cli.showing import exit_by, show_and_exit, show_table


def _sweeps_like(incomplete: str) -> list[str]:
    """Complete a sweep's name for the shell, which offers files by itself where none fits."""
    presets = [file.stem for file in (Path(__file__).parent.parent / "presets").glob("*.yaml")]
    files = [file.name for file in Path().glob("*.y*ml")]
    return sorted(name for name in presets + files if name.startswith(incomplete))


def run(
    sweep: Annotated[
        str,
        typer.Argument(
            metavar="SWEEP", help="A sweep file or a preset.", autocompletion=_sweeps_like
        ),
    ],
    overrides: Annotated[
        list[str] | None, settings_argument("base.epochs=5 or seeds=[0,1]")
    ] = None,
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
    from blacksmith.sweeps.sweep_file.reading import read_sweep

    settings = read_sweep(sweep, overrides or [])
    if dry_run or estimate:
        from blacksmith.sweeps.commands.dry_run import planned_runs

        print(planned_runs(settings, out, estimate, parallel), end="")
        return
    from blacksmith.sweeps.commands.run import launch

    show_and_exit(partial(launch, settings, out, address, tracking_uri, parallel))


def train(
    out: Annotated[str, typer.Option(help="The run's folder.")],
    settings: Annotated[
        list[str] | None, settings_argument("data=digits model=small_cnn method=n_fgsm epsilon=0.2")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Train and test one run, in this process."""
    from blacksmith.sweeps.commands.train import train
    from blacksmith.trainable.runtime.gpu import hide_gpus

    if device == "cpu":
        hide_gpus()
    with redirect_stdout(sys.stderr):
        result = train(settings or [], out=out, device=device)
    show_table(sys.stdout, result)
    exit_by(result)


def evaluate(
    context: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="DIR|MODEL",
            help="A sweep's or a run's folder. Or a model from elsewhere: a TorchScript or "
            "torch.export file, or a built-in or timm name.",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        settings_argument("data=cifar10 epsilon=8/255, for a model from elsewhere"),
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
    from blacksmith.analysis.tables import formats
    from blacksmith.sweeps.commands.evaluate import (
        attacks_from_flags,
        evaluate_and_show,
        names_a_model,
    )

    format = formats.checked_format(format)
    if names_a_model(target, context.params):
        from blacksmith.sweeps.commands.evaluate_model import evaluate_from_elsewhere

        chosen = attacks_from_flags(None, attacks, context.params)
        show_and_exit(partial(evaluate_from_elsewhere, target, settings or [], chosen, out), format)
    else:
        chosen = attacks_from_flags(target, attacks, context.params)
        work = partial(evaluate_and_show, target, chosen, address, tracking_uri, parallel)
        show_and_exit(work, format)


def doctor(
    out: Annotated[
        str, typer.Option(help="The folder or bucket that sweeps will write into.")
    ] = "results",
    address: Address = None,
    tracking_uri: TrackingUri = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Check this machine, or each kind of node in a cluster."""
    from blacksmith.sweeps.commands.doctor import doctor

    say = partial(print, file=sys.stdout, flush=True)
    with redirect_stdout(sys.stderr):
        has_passed = doctor(out, address, tracking_uri, device, say)
    raise typer.Exit(0 if has_passed else 1)
