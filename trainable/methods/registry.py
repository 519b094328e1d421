"""Methods by name. The sweep file, the listings and the tests all read this one registry."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationInfo

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import as_mapping, choose, key_error
from blacksmith.common.settings.merging import canonical_name
from blacksmith.trainable.methods.base import Method, MethodSettings
from blacksmith.trainable.user_code.own_code import OwnCode
from blacksmith.trainable.user_code.registry import IN_PROGRAM, is_in_a_file, register

MethodT = TypeVar("MethodT", bound=type[Method])

METHODS: dict[str, type[Method]] = IN_PROGRAM["method"]


def register_method(name: str) -> Callable[[MethodT], MethodT]:
    """Make the decorated class available as `method: name`."""

    def decorate(method: MethodT) -> MethodT:
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise InputError(f"the method '{name}' must be a subclass of blacksmith.Method")
        taken = [canonical_name(key) for key, other in METHODS.items() if is_built_in(other)]
        if canonical_name(name) in taken and not is_in_a_file():
            raise InputError(
                f"'{name}' is the name of a built-in method. Choose another, or put the class "
                "into a method file, where any name may be used"
            )
        register("method", name, method)
        return method

    return decorate


def is_built_in(method: type[Method]) -> bool:
    """Return whether the method comes with this package."""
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
    """Return the class that the settings' name stood for when they were validated."""
    return settings._method


def summary_of(method: type[Method]) -> str:
    """Return the first line of the method's docstring."""
    return (inspect.getdoc(method) or "").partition("\n")[0]
