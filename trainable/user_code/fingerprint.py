"""Identifies a class of a running program by all that decides what it does.

That is its attributes and its compiled functions, and from there every function, class and value
of the user's that they name. Installed libraries count by name alone. Compiled code is used, since
a source file may have been edited after it was imported.
"""

import dis
import hashlib
import importlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from blacksmith.common.settings.identity import digest
from blacksmith.trainable.user_code.bundle import OWN_FOLDERS
from blacksmith.trainable.user_code.former_names import with_former_names

# Objects of these libraries are data, and count by their attributes.
_DATA_LIBRARIES = ("argparse", "types", "torch", "torchvision", "timm", "kornia")
_BOOKKEEPING = re.compile(
    r"__(dict|weakref|doc|module|qualname|annotations|firstlineno|static_attributes|slotnames"
    r"|signature|pydantic_\w+|dataclass_\w+|private_attributes|class_vars)__|_abc_impl"
)
# The digest that a class had before it trained here, by the digest that it had afterwards.
_before_training: dict[str, str] = {}


class Fingerprint:
    """The digest of a class or a function, and the user's definitions and modules in it."""

    def __init__(self, root: Any) -> None:
        self._package = _package_of(root)
        self._numbers: dict[int, int] = {}  # of the objects met so far, which ends cycles
        self._kept_alive: list[Any] = []
        self.definitions: list[Any] = []
        self.modules: set[str] = set()
        self.current = digest(self._described(root))

    @property
    def digest(self) -> str:
        return _before_training.get(self.current, self.current)

    def source(self) -> str:
        """Return the text of the definitions, for the record. Code from a prompt has none."""
        texts = []
        for definition in self.definitions:
            with suppress(OSError, TypeError):
                texts.append(inspect.getsource(definition))
        outermost = [t for t in texts if not any(t in other and t != other for other in texts)]
        return "\n\n".join(dict.fromkeys(outermost))

    def _described(self, value: Any) -> Any:
        """Return plain data that differs wherever the value's behaviour may."""
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), hashlib.sha256(flat.data).hexdigest()]
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, tuple):
            return [self._described(item) for item in value]
        if isinstance(value, set | frozenset):
            return [self._described(item) for item in sorted(value, key=repr)]
        if isinstance(value, ModuleType):
            return f"module {with_former_names(value.__name__)}"
        if id(value) in self._numbers:
            return f"object {self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self._numbers)
        self._kept_alive.append(value)
        return self._of_object(value)

    def _of_object(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._described(tuple(value))
        if isinstance(value, Mapping):
            return self._described(tuple(value.items()))
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, CodeType):
            return self._of_code(value)
        if isinstance(value, MethodType):
            return self._described((value.__func__, value.__self__))
        if isinstance(value, partial):
            return self._described((value.func, value.args, value.keywords))
        if isinstance(value, property):
            return self._described((value.fget, value.fset))
        if isinstance(value, cached_property):
            return self._described(value.func)
        if (wrapped := _wrapped_by(value)) is not None:
            return self._described(wrapped)
        return self._of_other(value)

    def _of_other(self, value: Any) -> Any:
        kind = type(value)
        is_data = kind.__module__.partition(".")[0] in _DATA_LIBRARIES
        if (is_data or self._is_users(kind.__module__)) and hasattr(value, "__dict__"):
            return self._described((kind, vars(value)))
        return [self._described(kind), re.sub(r" at 0x\w+", "", with_former_names(repr(value)))]

    def _of_class(self, kind: type) -> Any:
        if not self._is_users(kind.__module__):
            return f"{_library_of(kind.__module__)} {kind.__qualname__}"
        self._note(kind)
        members = {
            name: member for name, member in vars(kind).items() if not _BOOKKEEPING.fullmatch(name)
        }
        if issubclass(kind, BaseModel):
            for name in kind.__annotations__.keys() & kind.model_fields:
                members[name] = kind.model_fields[name].get_default(call_default_factory=True)
        return self._described((kind.__bases__, tuple(sorted(members.items()))))

    def _of_function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__", "__main__")
        if not self._is_users(module):
            name = f"{_library_of(module)} {function.__code__.co_qualname}"
            return [name, self._described(_wrapped_by(function))]  # such as torch.no_grad()
        self._note(function)
        code = function.__code__
        names = list(dict.fromkeys(name for part in _nested(code) for name in part.co_names))
        used = [*_closure(function), *self._imported_inside(function)]
        for instruction in _instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used.append(function.__globals__.get(instruction.argval))
        used += self._attributes_named(names, used)
        parts = (code, function.__defaults__, function.__kwdefaults__, tuple(used))
        return self._described(parts)

    def _of_code(self, code: CodeType) -> Any:
        """Describe code without line numbers or docstring, so that a comment changes nothing."""
        steps = [
            (step.opname, step.argval if step.opcode not in _JUMPS else step.arg)
            for step in dis.get_instructions(code)
            if step.opname not in ("NOP", "EXTENDED_ARG")
        ]
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return self._described((arguments, tuple(steps)))

    def _imported_inside(self, function: FunctionType) -> Iterator[ModuleType]:
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME" and name and self._is_users(name):
                with suppress(ImportError):  # the run reports it
                    yield importlib.import_module(name)

    def _attributes_named(self, names: list[str], values: list[Any]) -> list[Any]:
        """Return what code with these names may take from the user's modules among the values."""
        found: list[Any] = []
        waiting = [value for value in values if isinstance(value, ModuleType)]
        searched = set()
        while waiting:
            module = waiting.pop()
            if module.__name__ in searched or not self._is_users(module.__name__):
                continue
            searched.add(module.__name__)
            self.modules.add(module.__name__)
            attributes = [vars(module)[name] for name in names if name in vars(module)]
            found += attributes
            waiting += [value for value in attributes if isinstance(value, ModuleType)]
        return found

    def _note(self, definition: Any) -> None:
        self.definitions.append(definition)
        self.modules.add(definition.__module__)

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package in (self._package, "__main__") or not is_library(package)


@contextmanager
def state_changes_ignored(root: type) -> Iterator[None]:
    """Keep a class's digest while it trains here, though it may change its own attributes."""
    before = Fingerprint(root).digest
    try:
        yield
    finally:
        _before_training[Fingerprint(root).current] = before


_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


def is_of_a_library(definition: Any) -> bool:
    """Return whether a class or a function comes with an installed package."""
    package = _package_of(definition)
    return package != "__main__" and is_library(package)


def _package_of(definition: Any) -> str:
    # What `functools.partial` has made has no module, and counts as the program's.
    module = "__main__" if isinstance(definition, partial) else definition.__module__
    return str(module).partition(".")[0]


def _library_of(module: str) -> str:
    """Return only the top package, since a library may move its files."""
    return with_former_names(module).partition(".")[0]


def is_library(package: str) -> bool:
    """Tell a library by where it lies, since a user's module may have any name."""
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else find_spec(package)
    if spec is None:
        return module is None
    if spec.origin in ("built-in", "frozen"):
        return True
    place = spec.origin or next(iter(spec.submodule_search_locations or []), None)
    if place is None:
        return False
    is_ours = any(map(Path(place).resolve().is_relative_to, OWN_FOLDERS))
    return is_ours or any(map(Path(place).is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[str]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    # Some systems add further ones, and a library that was installed in place lies anywhere.
    folders += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [*folders, *torch.__path__, *np.__path__]


def _wrapped_by(value: Any) -> Any:
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    return getattr(value, "__dict__", {}).get("__wrapped__")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for part in _nested(code):
        yield from dis.get_instructions(part)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents
