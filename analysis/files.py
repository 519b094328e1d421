"""Writes an output whole or not at all."""

import secrets
from pathlib import Path


def write_whole(file: Path, content: bytes) -> None:
    """If this fails, an earlier file of that name stays as it was."""
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
