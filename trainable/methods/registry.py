"""Methods by name. The sweep file, the listings and the tests all read this one registry."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationInfo

from trainable.errors import InputError
from trainable.methods.base import Method, MethodSettings
from trainable.settings.blocks import as_mapping, choose, key_error
from trainable.settings.merging import canonical_name
from trainable.user_code.own_code import OwnCode
from trainable.user_code.registry import IN_PROGRAM, register

MethodT = TypeVar("MethodT", bound=type[Method])

METHODS: dict[str, type[Method]] = IN_PROGRAM["method"]
# Release 0.1 left these names to users, whose methods therefore go before the built-in ones.
_REPLACEABLE = "trades mart at_awp trades_awp sora atas multi_grad v_lap r_lap n_lap".split()


def register_method(name: str) -> Callable[[MethodT], MethodT]:
    """A class decorator that makes a method available as `method: name`."""

    def decorate(method: MethodT) -> MethodT:
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise InputError(f"the method '{name}' must be a subclass of trainable.Method")
        for taken, other in METHODS.items():
            is_reserved = is_built_in(other) and taken not in _REPLACEABLE
            if is_reserved and canonical_name(taken) == canonical_name(name):
                raise InputError(f"'{name}' is the name of a built-in method. Choose another")
        register("method", name, method)
        return method

    return decorate


def is_built_in(method: type[Method]) -> bool:
    """Whether the method comes with this package."""
    return method.__module__.startswith(f"{__package__}.")


def parse_method(given: Any, info: ValidationInfo) -> MethodSettings:
    """Validate a `method` block. The validation's context may be the launch's OwnCode."""
    block = as_mapping(given)
    code = info.context or OwnCode()
    file = block.get("file")
    try:
        methods = code.registered("method", None if file is None else str(file))
    except InputError as error:
        raise key_error("file", str(error)) from None
    if not methods:
        raise key_error("file", "registers no method. Put @register_method('name') above the class")
    settings = choose(block, {name: method.Settings for name, method in methods.items()})
    settings._method = methods[settings.name]
    return settings


def method_class(settings: MethodSettings) -> type[Method]:
    """The class that the settings' name stood for when they were validated."""
    return settings._method


def summary_of(method: type[Method]) -> str:
    """The first line of the method's docstring."""
    return (inspect.getdoc(method) or "").partition("\n")[0]
