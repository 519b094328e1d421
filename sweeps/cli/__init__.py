"""The `blacksmith` command. Each command imports what it needs, so that --help is quick."""

import atexit
import gc
import io
import sys

import typer

from blacksmith.common.errors import InputError
from blacksmith.common.words import redacted
from blacksmith.sweeps.cli import helping, inspecting, reading, reporting, running, steering
from blacksmith.sweeps.garbage import collect_rarely
from blacksmith.sweeps.interrupts import Interrupted, interruptible

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.callback()(helping.version)
for command in (
    helping.init,
    running.run,
    running.train,
    running.evaluate,
    reading.status,
    steering.pause,
    steering.cancel,
    reporting.report,
    reporting.plot,
    reading.ui,
    reading.log_models,
    reading.export,
    reading.verify,
    reading.trust,
    reading.clean,
    reading.replay,
    running.doctor,
    helping.schema,
):
    app.command()(command)
app.command("try")(steering.try_)
app.command("list")(helping.list_)

inspect = typer.Typer(
    help="Look closer at trained models.", no_args_is_help=True, rich_markup_mode=None
)
for look in (inspecting.classes, inspecting.transfer, inspecting.images, inspecting.loss):
    inspect.command()(look)
app.add_typer(inspect, name="inspect")


def main() -> None:
    """Run the command, and turn expected errors into one message and an exit code."""
    collect_rarely()
    atexit.register(gc.freeze)  # or Python takes seconds to collect torch's objects as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ± and ε, whatever the locale
    try:
        with interruptible():
            app(prog_name="blacksmith")
    except Interrupted as interrupt:
        if sys.argv[1:2] in (["run"], ["train"], ["evaluate"]):
            print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(interrupt.exit_code)
    except InputError as error:
        print(f"error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(1)
