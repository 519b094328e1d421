"""The names that our modules had up to release 0.2, when `trainable` was a package of its own.

Stored files import by those names, and run ids were made from them, so neither may change.
"""

import builtins
import re
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

_IN_COMMON = re.compile(r"trainable(?=\.(errors|settings|storage)\b)")


class _FormerPackage(ModuleType):
    def __getattr__(self, name: str) -> object:
        public = import_module("blacksmith")
        if name in (*public.__all__, "__all__"):
            return getattr(public, name)
        try:
            return import_module(_present_name(f"trainable.{name}"))
        except ModuleNotFoundError:
            raise AttributeError(f"module 'trainable' has no attribute {name!r}") from None


def former_import(name: str, fromlist: Sequence[str] | None) -> ModuleType:
    """Do what `__import__` did for `trainable` or for one of its modules."""
    module = builtins.__import__(_present_name(name), fromlist=fromlist)
    return module if fromlist and name != "trainable" else _FormerPackage("trainable")


def with_former_names(text: str) -> str:
    """Replace the name of each of our modules in a text by its former one."""
    text = re.sub(r"\bblacksmith\.common\b", "trainable", text)
    return re.sub(r"\bblacksmith\.(?=(analysis|sweeps|trainable)\b)", "", text)


def _present_name(former: str) -> str:
    return "blacksmith." + _IN_COMMON.sub("common", former)
