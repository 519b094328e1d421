"""Fits lists, counts and errors into a sentence, and keeps credentials out of it."""

import re
from collections.abc import Iterable

_USER_INFO = re.compile(r"(?<=://)[^\s/@:]*(:\S*)?@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&;][\w-]*(?:secret|password|pwd|token|key|sig)[\w-]*=)[^&\s]+"
)


def first_few(names: Iterable[str], most: int = 12, between: str = ", ") -> str:
    """Join the distinct names, and only count those past `most`."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return between.join(distinct[:most]) + more


def counted(count: int, noun: str) -> str:
    """Put a number before a noun, as in "1 study" and "2 studies"."""
    return f"1 {noun}" if count == 1 else f"{count} {re.sub('y$', 'ie', noun)}s"


def first_line(error: object) -> str:
    """Return the first line of an error, where a library's message states the cause."""
    return str(error).strip().partition("\n")[0]


def last_line(error: object) -> str:
    """Return the last line of an error, where a traceback states the cause."""
    return str(error).strip().rpartition("\n")[2]


def redacted(text: str) -> str:
    """Return the text without the user names, passwords and keys of any URI in it."""
    return _SECRET_PARAMETER.sub(r"\1***", _USER_INFO.sub("", text))
