"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import time
from datetime import timedelta
from typing import Self

import rich.console
from rich.live import Live
from rich.text import Text

from blacksmith.common.storage.record import Row

_PLAIN_SECONDS = 30  # between updates
_LIVE_SECONDS = 0.5


def duration(seconds: float) -> str:
    """Write a time as 0:01:30."""
    return str(timedelta(seconds=round(seconds)))


def probe_text(row: Row) -> str:
    """Say in a few words what the probe saw after an epoch."""
    if "val_pgd" not in row:
        return "the loss or the weights are not finite"
    names = {"clean": "clean", "fgsm": "FGSM", "pgd": "PGD", "short_cascade": "short cascade"}
    return ", ".join(
        f"{name} {row[f'val_{key}']:.1%}" for key, name in names.items() if f"val_{key}" in row
    )


class Console:
    """Where a command says what it is doing. The live display lasts for its `with` block."""

    def __init__(self) -> None:
        self._output = rich.console.Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(
            console=self._output, transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._started = time.monotonic()
        self._shown = self._started

    def __enter__(self) -> Self:
        if self._output.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """End the live display, so that a table can follow."""
        self._live.stop()

    def say(self, line: str) -> None:
        self._output.print(line, soft_wrap=True)

    def warn(self, line: str) -> None:
        self.say(f"warning: {line}")

    def is_due(self) -> bool:
        interval = _LIVE_SECONDS if self._output.is_terminal else _PLAIN_SECONDS
        return time.monotonic() - self._shown >= interval

    def show(self, summary: str, details: rich.console.RenderableType = "") -> None:
        """Show the progress after the time spent. Only a terminal gets the `details`."""
        self._shown = time.monotonic()
        line = f"{duration(self._shown - self._started)}  {summary}"
        if self._output.is_terminal:
            self._live.update(rich.console.Group(details, Text(line, "bold")), refresh=True)
        else:
            self.say(line)
