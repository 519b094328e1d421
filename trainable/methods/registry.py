"""Methods by name. The sweep file, the listings and the tests all read this one registry."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from trainable.methods.base import Method, MethodSettings
from trainable.settings.blocks import choose

MethodT = TypeVar("MethodT", bound=type[Method])

METHODS: dict[str, type[Method]] = {}


def register_method(name: str) -> Callable[[MethodT], MethodT]:
    """A class decorator that makes a method available as `method: name`."""

    def register(method: MethodT) -> MethodT:
        METHODS[name] = method
        return method

    return register


def parse_method(given: Any) -> MethodSettings:
    return choose(given, {name: method.Settings for name, method in METHODS.items()})


def method_class(settings: MethodSettings) -> type[Method]:
    return METHODS[settings.name]


def summary_of(method: type[Method]) -> str:
    return (inspect.getdoc(method) or "").partition("\n")[0]
