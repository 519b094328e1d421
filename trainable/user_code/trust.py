"""Which code this user has agreed to run. A folder from someone else may hold any code."""

import hashlib
from contextlib import suppress
from pathlib import Path

from blacksmith.common.errors import InputError
from blacksmith.common.storage.store import cache_folder


class Trust:
    """Code is known by its content. Workers get this object, since they lack the user's cache."""

    def __init__(self) -> None:
        self._digests: set[str] = set()

    def grant(self, content: bytes) -> None:
        """Remember that the user has named or trusted this code."""
        self._digests.add(_digest(content))
        with suppress(OSError):  # a cache that cannot be written only makes us ask again
            _mark(content).parent.mkdir(parents=True, exist_ok=True)
            _mark(content).touch()

    def covers(self, content: bytes) -> bool:
        if _digest(content) not in self._digests and _mark(content).exists():
            self._digests.add(_digest(content))
        return _digest(content) in self._digests

    def require(self, content: bytes, what: str, folder: object) -> None:
        """Refuse code that only a folder asks for."""
        if not self.covers(content):
            raise InputError(
                f"{folder} needs to run {what}, which you have neither named nor trusted on this "
                f"machine. If you trust its author, run `blacksmith trust {folder}`"
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _mark(content: bytes) -> Path:
    return cache_folder() / "trusted" / _digest(content)
