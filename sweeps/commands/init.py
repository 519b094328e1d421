"""`blacksmith init`: a commented sweep file to start from."""

from pathlib import Path

from trainable.errors import InputError

_TEMPLATE = Path(__file__).parent.parent / "template.yaml"


def write_template(file: Path) -> None:
    """A file that is there already is left alone."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as stream:
            stream.write(_TEMPLATE.read_bytes())
    except FileExistsError:
        raise InputError(
            f"{file} exists. Name another file, as in `blacksmith init new.yaml`"
        ) from None
