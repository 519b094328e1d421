"""The error that reaches users as one message instead of a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A source or an option is wrong. The command exits with 2."""


def unknown(what: str, word: str, choices: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest ones that do."""
    listed = list(dict.fromkeys(choices))
    if nearest := difflib.get_close_matches(word.lower(), listed, n=1):
        return InputError(f"there is no {what} '{word}'. Did you mean '{nearest[0]}'?")
    return InputError(f"there is no {what} '{word}'. Choose from: {', '.join(listed[:30])}")
