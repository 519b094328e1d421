"""The commands that steer a sweep while it runs."""

from typing import Annotated

import typer

from blacksmith.sweeps.cli.options import Folder


def pause(folder: Folder) -> None:
    """End a sweep's launch once the epochs in training are stored."""
    from blacksmith.sweeps.commands.steering import pause

    print(pause(folder))


def cancel(
    folder: Folder,
    names: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run's id or its start, or a candidate's number."),
    ],
    cell: Annotated[str | None, typer.Option(help="The candidates' cell, among several.")] = None,
) -> None:
    """End runs or candidates for good."""
    from blacksmith.sweeps.commands.steering import cancel

    print(cancel(folder, names, cell))


def try_(
    folder: Folder,
    values: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="Such as method.forge_rate=0.3.")
    ],
) -> None:
    """Queue a guess of your own in a search."""
    from blacksmith.sweeps.commands.steering import try_values

    print(try_values(folder, values))
