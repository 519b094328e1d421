"""Writes commands.md and api.md from the code's own help texts and docstrings."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import blacksmith
from blacksmith.sweeps.cli import app

FOLDER = Path(__file__).parent
_MADE = "<!-- `make reference` writes this page. Edit the code, not the page. -->"


def commands_page() -> str:
    """Every command with its arguments and flags."""
    root = typer.main.get_command(app)
    lines = [_MADE, "# Commands", ""]
    lines += [
        "Results go to standard output, and progress to standard error. The exit code is",
        "0 when all is done,",
        "1 if a run or the storage failed, 2 for bad input, and 130 or 143 after an interrupt.",
        "`blacksmith --version` prints the version, and `--help` works after any command.",
    ]
    for name, command in root.commands.items():
        for inner, part in getattr(command, "commands", {"": command}).items():
            lines += _command(f"{name} {inner}".strip(), part)
    return "\n".join(lines) + "\n"


def _command(name: str, command) -> list[str]:
    lines = ["", f"## blacksmith {name}", "", inspect.cleandoc(command.help)]
    if command.params:
        lines += ["", "| Argument | Meaning |", "|---|---|"]
    for parameter in command.params:
        is_flag = parameter.opts[0].startswith("--")
        shown = parameter.opts[0] if is_flag else parameter.metavar or parameter.name.upper()
        default = f" The default is `{parameter.default}`." if parameter.default else ""
        lines.append(f"| `{shown.replace('|', ' or ')}` | {parameter.help}{default} |")
    return lines


def api_page() -> str:
    """Every name that `import blacksmith` offers."""
    lines = [
        _MADE,
        "# The Python interface",
        "",
        "`import blacksmith` offers these names. [Python](python.md) has examples.",
    ]
    for name in sorted(blacksmith.__all__, key=str.lower):
        found = getattr(blacksmith, name)
        lines += ["", f"## {name}", ""]
        if not inspect.isclass(found) or name in ("AshaScheduler", "SweepSearcher"):
            lines += [f"`{name}{_parameters(found)}`", ""]
        lines.append(inspect.getdoc(found))
        if dataclasses.is_dataclass(found):
            fields = re.findall(r"^    (\w+): .*  # (.*)", inspect.getsource(found), re.MULTILINE)
            lines += ["", *(f"- `{field}`: {comment}" for field, comment in fields)]
    return "\n".join(lines) + "\n"


def _parameters(function) -> str:
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return re.sub(r"<function .*?>", "...", text)


PAGES = {"commands.md": commands_page, "api.md": api_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (FOLDER / file).write_text(page())
