"""The commands that help to write a sweep file."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from blacksmith.common.errors import InputError

_TEMPLATE = Path(__file__).parent.parent / "template.yaml"


def list_(
    kind: Annotated[
        str,
        typer.Argument(
            help="methods, presets, models or attacks.",
            autocompletion=lambda: ["methods", "presets", "models", "attacks"],
        ),
    ],
) -> None:
    """List methods, presets, models or attacks."""
    from blacksmith.sweeps.commands.listing import catalogue

    print(catalogue(kind), end="")


def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="A new file.")] = Path(
        "my-sweep.yaml"
    ),
) -> None:
    """Write a commented sweep file to start from."""
    from blacksmith.common.storage.store import Store

    if file.exists() or file.is_symlink():
        raise InputError(f"{file} exists. Name another file, as in `blacksmith init new.yaml`")
    Store.at(file.parent).write(file.name, _TEMPLATE.read_bytes())
    print(f"Wrote {file}. Edit it, then run: blacksmith run {shlex.quote(str(file))}")


def schema() -> None:
    """Print the JSON Schema of sweep files, for an editor."""
    from blacksmith.sweeps.commands.schema import sweep_schema

    print(json.dumps(sweep_schema(), ensure_ascii=False))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"blacksmith-sweeps {metadata.version('blacksmith-sweeps')}")
        raise typer.Exit


def version(
    is_asked: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Sweeps of fast adversarial training on Ray Tune."""
