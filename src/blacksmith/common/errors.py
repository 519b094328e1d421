"""The errors that reach users as one message instead of a traceback."""

import difflib
from collections.abc import Iterable

from blacksmith.common.words import first_few

_MOST_CHOICES_LISTED = 40


class InputError(ValueError):
    """The settings, files or arguments are wrong. The command exits with 2."""


class LaterFormat(InputError):
    """A later release wrote the file. That is no damage, so nothing may replace it."""


class StorageError(OSError):
    """A stored file cannot be written, or is damaged. The command exits with 1."""


class Damaged(StorageError):
    """A stored file can be reached, but it is not what was written."""


class StorageFull(StorageError):
    """The disk or the quota is full, so every other run would meet the same."""


class Superseded(StorageError):
    """A later launch has taken the folder."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    listed = first_few(by_lower_case.values(), _MOST_CHOICES_LISTED)
    return f"Choose from: {listed}." if listed else ""


def unknown(what: str, word: str, choices: Iterable[str]) -> InputError:
    """Return the error for a name that does not exist, with the nearest one that does."""
    return InputError(f"there is no {what} '{word}'. {suggest(word, choices)}".strip())
