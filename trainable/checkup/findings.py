"""The outcome of one check."""

from collections.abc import Callable
from typing import NamedTuple

from blacksmith.common.errors import InputError
from blacksmith.common.words import first_line, redacted


class CheckFailed(Exception):
    """A check ran, and what it found is wrong."""


class Finding(NamedTuple):
    """What a check saw. After a failure, the text also says what to do."""

    name: str
    has_passed: bool
    text: str

    def __str__(self) -> str:
        return f"{'ok' if self.has_passed else 'FAILED':8}{self.name:10}{self.text}"


def finding(name: str, check: Callable[[], str], advice: str) -> Finding:
    """Run a check, which returns what it saw or raises."""
    try:
        return Finding(name, True, redacted(check()))
    except Exception as error:  # a broken machine fails in any way
        cause = first_line(error).rstrip(".")
        if not isinstance(error, CheckFailed | InputError | OSError):
            cause = f"{type(error).__name__}: {cause}"
        return Finding(name, False, redacted(f"{cause}. {advice}".strip()))
