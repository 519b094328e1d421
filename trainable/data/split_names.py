"""Which split a folder's or a file's name stands for."""

import re
from collections.abc import Iterable
from typing import Literal

from blacksmith.common.errors import InputError

Role = Literal["train", "test", "validation"]

# Of several names for one split, the one with the earlier word is taken.
_WORDS: dict[str, Role] = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "holdout": "test",
    "heldout": "test",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "validate": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
}
_FILLER = "(set|data|dataset|split|images?|imgs?)"


def role_of(name: str) -> Role | None:
    """Return the split that a name such as `seg_test` or `valSet` means. `train_test` is none."""
    roles = {_WORDS[word] for word in _words(name) if word in _WORDS}
    return roles.pop() if len(roles) == 1 else None


def is_only_a_split_name(name: str) -> bool:
    """Return whether a name says only its split, as `test_set` does and `test_tube` does not."""
    words = [word for word in _words(name) if not re.fullmatch(_FILLER, word)]
    return len(words) == 1 and words[0] in _WORDS


def plainest(names: Iterable[str], role: Role) -> str | None:
    """Return the name that stands for `role` most plainly, as `train` beside `train_extra`."""
    ranked = sorted((_rank(name), name) for name in names if role_of(name) == role)
    if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
        raise InputError(
            f"data: both '{ranked[0][1]}' and '{ranked[1][1]}' could be the {role} split. "
            "Name the splits with data.splits={train: NAME, test: NAME}"
        )
    return ranked[0][1] if ranked else None


def split_word(name: str) -> str:
    """Return the word by which a name stands for a split."""
    return next(word for word in _words(name) if word in _WORDS)


def _rank(name: str) -> tuple[bool, int]:
    return name.lower() not in _WORDS, list(_WORDS).index(split_word(name))


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", spaced)
    return [
        re.sub(f"(?<=...){_FILLER}$", "", word) if word != "dataset" else word for word in words
    ]
