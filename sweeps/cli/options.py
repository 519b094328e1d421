"""The arguments and flags that several commands have."""

from typing import Annotated, Any

import typer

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
Recipe = Annotated[
    str | None, typer.Option(help="A recipe's name as `status` prints it, or words of it.")
]
Seed = Annotated[int | None, typer.Option(help="Only the runs of this seed.")]
Weights = Annotated[str, typer.Option(help="selected, best or last.")]


def settings_argument(example: str) -> Any:
    """Declare an argument of KEY=VALUE words."""
    return typer.Argument(metavar="[KEY=VALUE]...", help=f"Such as {example}.")
