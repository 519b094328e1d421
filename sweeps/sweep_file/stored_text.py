"""The text of a sweep folder's sweep.yaml: a sweep file, followed by the launch's plan."""

import json
from typing import Any

from blacksmith.common.yaml_text import dump_yaml, load_yaml

SWEEP_FILE = "sweep.yaml"
STORED_KEYS = ("format", "id", "code", "plan")  # beside those of a user's sweep file
# The plan is YAML that is JSON too, since YAML's parser takes a minute for 20,000 cells.
_PLAN_START = "\nplan: [\n"


def is_stored(text: bytes) -> bool:
    """Return whether a launch wrote this text."""
    return text.startswith(b"format: ")


def stored_text(content: dict[str, Any]) -> bytes:
    """Write sweep.yaml from the keys of a sweep file and the STORED_KEYS."""
    head = dump_yaml({key: value for key, value in content.items() if key != "plan"})
    cells = ",\n".join(f"  {json.dumps(cell, ensure_ascii=False)}" for cell in content["plan"])
    return f"{head.rstrip()}{_PLAN_START}{cells}\n  ]\n".encode()


def parse_stored(text: bytes, where: object) -> Any:
    """Parse what a launch wrote, which may be larger than a user's file may be."""
    head, start, cells = text.rpartition(_PLAN_START.encode())
    try:
        plan = json.loads(b"[" + cells) if start else None
    except ValueError:
        plan = None  # edited by hand, or damaged: the YAML parser will say which
    if plan is None:
        return load_yaml(text, where, any_size=True)
    return {**load_yaml(head, where, any_size=True), "plan": plan}
