"""Methods, models and attacks by name: those of the running program, and those of each file."""

from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, get_args

from blacksmith.trainable.user_code.bundle import CodeBundle
from blacksmith.trainable.user_code.importing import package_name, run_bundle

Kind = Literal["method", "model", "attack"]
Registries = dict[Kind, dict[str, Any]]


class FileDefinitions(NamedTuple):
    """What running a user's file has left."""

    registered: Registries
    names: dict[str, Any]  # at its top level


def empty_registries() -> Registries:
    """Return an empty registry for each kind."""
    return {kind: {} for kind in get_args(Kind)}


IN_PROGRAM = empty_registries()
# Each file has registries of its own, so two files may use one name.
_in_use: ContextVar[Registries] = ContextVar("registries", default=IN_PROGRAM)
_of_files: dict[str, FileDefinitions] = {}


def is_in_a_file() -> bool:
    """Return whether a user's file is being run, whose names then go into its own registries."""
    return _in_use.get() is not IN_PROGRAM


def register(kind: Kind, name: str, definition: Any) -> None:
    """Register a definition for the file that is being run, or else for the program."""
    _in_use.get()[kind][name] = definition


def definitions_in(bundle: CodeBundle) -> FileDefinitions:
    """Run a user's file once in this process, and return what it defines."""
    key = package_name(bundle)
    if key not in _of_files:
        registered = empty_registries()
        token = _in_use.set(registered)
        try:
            module = run_bundle(bundle)
        finally:
            _in_use.reset(token)
        _of_files[key] = FileDefinitions(registered, vars(module))
    return _of_files[key]
