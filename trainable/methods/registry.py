"""Methods by name. The sweep file, the listings and the tests all read this one registry."""

import hashlib
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from trainable.errors import InputError
from trainable.methods.base import Method, MethodSettings
from trainable.settings.blocks import as_mapping, choose, key_error
from trainable.settings.merging import canonical_name

MethodT = TypeVar("MethodT", bound=type[Method])

METHODS: dict[str, type[Method]] = {}
# Method files as the driver read them, by path. A worker may have no such path.
SHIPPED_FILES: dict[str, str] = {}
# Each method file has a registry of its own, so two files may use one name.
_registry_in_use: ContextVar[dict[str, type[Method]]] = ContextVar("registry", default=METHODS)


def register_method(name: str) -> Callable[[MethodT], MethodT]:
    """A class decorator that makes a method available as `method: name`."""

    def register(method: MethodT) -> MethodT:
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise InputError(f"the method '{name}' must be a subclass of trainable.Method")
        for taken, other in METHODS.items():
            if is_built_in(other) and canonical_name(taken) == canonical_name(name):
                raise InputError(f"'{name}' is the name of a built-in method. Choose another")
        _registry_in_use.get()[name] = method
        return method

    return register


def is_built_in(method: type[Method]) -> bool:
    return method.__module__.startswith(f"{__package__}.")


def parse_method(given: Any) -> MethodSettings:
    block = as_mapping(given)
    try:
        methods = _methods_of(block.get("file"))
    except InputError as error:
        raise key_error("file", str(error)) from None
    return choose(block, {name: method.Settings for name, method in methods.items()})


def method_class(settings: MethodSettings) -> type[Method]:
    return _methods_of(settings.file)[settings.name]


def summary_of(method: type[Method]) -> str:
    return (inspect.getdoc(method) or "").partition("\n")[0]


def file_text(path: str) -> str:
    if path in SHIPPED_FILES:
        return SHIPPED_FILES[path]
    try:
        return decode_source(Path(path).expanduser().read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot be read: {error}") from None


def _methods_of(file: Any) -> Mapping[str, type[Method]]:
    return METHODS if file is None else _run_file(str(file), file_text(str(file)))


@cache
def _run_file(path: str, text: str) -> Mapping[str, type[Method]]:
    module = ModuleType(f"blacksmith_method_{hashlib.sha256(text.encode()).hexdigest()[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # pydantic resolves annotations through it
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    methods: dict[str, type[Method]] = {}
    token = _registry_in_use.set(methods)
    try:
        exec(compile(text, path, "exec"), module.__dict__)
    except Exception as error:  # the user's code may raise anything
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        place = f" on line {frames[-1].lineno}" if frames else ""
        raise InputError(f"raised {type(error).__name__}{place}: {error}") from None
    finally:
        _registry_in_use.reset(token)
    if not methods:
        raise InputError("registers no method. Put @register_method('name') above the class")
    return methods
