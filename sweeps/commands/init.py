"""`blacksmith init`: a commented sweep file to start from."""

from pathlib import Path

from trainable.errors import InputError
from trainable.storage.store import Store

_TEMPLATE = Path(__file__).parent.parent / "template.yaml"


def write_template(file: Path) -> None:
    """A file that is there already is left alone."""
    if file.exists() or file.is_symlink():
        raise InputError(f"{file} exists. Name another file, as in `blacksmith init new.yaml`")
    Store.at(file.parent).write(file.name, _TEMPLATE.read_bytes())
