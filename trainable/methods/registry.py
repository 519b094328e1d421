"""Methods by name. The sweep file, the listings and the tests all read this one registry."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationInfo

from trainable.errors import InputError
from trainable.methods.base import Method, MethodSettings
from trainable.settings.blocks import as_mapping, choose, key_error
from trainable.settings.merging import canonical_name
from trainable.user_code.bundle import CodeBundle
from trainable.user_code.importing import package_name, run_bundle

MethodT = TypeVar("MethodT", bound=type[Method])
Registry = dict[str, type[Method]]

METHODS: Registry = {}
# Each method file has a registry of its own, so two files may use one name.
_registry_in_use: ContextVar[Registry] = ContextVar("registry", default=METHODS)
_file_registries: dict[str, Registry] = {}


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


@dataclass
class OwnMethods:
    """The user's methods as one launch first saw them. Workers get this in place of the files."""

    bundles: dict[str, CodeBundle] = field(default_factory=dict)  # by `method.file`
    registered: Registry = field(default_factory=dict)  # by the user's program

    def available(self, file: str | None) -> Mapping[str, type[Method]]:
        """The methods that a `method` block with this `file` can name."""
        if file is None:
            return METHODS | self.registered
        if file not in self.bundles:
            self.bundles[file] = CodeBundle.read(file)
        return _methods_in(self.bundles[file])


def is_built_in(method: type[Method]) -> bool:
    """Whether the method comes with this package."""
    return method.__module__.startswith(f"{__package__}.")


def parse_method(given: Any, info: ValidationInfo) -> MethodSettings:
    """Validate a `method` block. The validation's context may be the launch's OwnMethods."""
    block = as_mapping(given)
    own = info.context or OwnMethods()
    file = block.get("file")
    try:
        methods = own.available(None if file is None else str(file))
    except InputError as error:
        raise key_error("file", str(error)) from None
    settings = choose(block, {name: method.Settings for name, method in methods.items()})
    settings._method = methods[settings.name]
    return settings


def method_class(settings: MethodSettings) -> type[Method]:
    """The class that the settings' name stood for when they were validated."""
    return settings._method


def summary_of(method: type[Method]) -> str:
    """The first line of the method's docstring."""
    return (inspect.getdoc(method) or "").partition("\n")[0]


def _methods_in(bundle: CodeBundle) -> Registry:
    key = package_name(bundle)
    if key not in _file_registries:
        methods: Registry = {}
        token = _registry_in_use.set(methods)
        try:
            run_bundle(bundle)
        finally:
            _registry_in_use.reset(token)
        _file_registries[key] = methods
    if not _file_registries[key]:
        raise InputError("registers no method. Put @register_method('name') above the class")
    return _file_registries[key]
