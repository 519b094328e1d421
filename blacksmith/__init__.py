"""The whole Python interface of blacksmith-sweeps. Each name is imported on its first use."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

_TRAINABLE = (
    "AdversarialTrainable",
    "Batch",
    "InputError",
    "Method",
    "MethodSettings",
    "attack",
    "evaluate_model",
    "export",
    "load_model",
    "load_test_data",
    "register_attack",
    "register_method",
    "register_model",
)
_SWEEPS = (
    "AshaScheduler",
    "SweepSearcher",
    "evaluate",
    "open_sweep",
    "ray_session",
    "replay",
    "run",
    "status",
    "train",
    "trust",
)
_ANALYSIS = ("Results", "load", "plot", "report", "save_plots", "summarize")
__all__ = sorted([*_TRAINABLE, *_SWEEPS, *_ANALYSIS])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _check_not_hidden("trainable")
    if name in _TRAINABLE:
        return getattr(importlib.import_module("trainable"), name)
    _check_not_hidden("sweeps")
    if name in _SWEEPS:
        return getattr(importlib.import_module("sweeps"), name)
    from sweeps.own_analysis import analysis

    found = getattr(analysis, name)
    return found if isinstance(found, type) else _with_one_input_error(found)


def __dir__() -> list[str]:
    return __all__


def _check_not_hidden(package: str) -> None:
    """Ray's workers import these packages by name, so no other name can stand in for theirs."""
    own = Path(__file__).resolve().parent.with_name(package) / "__init__.py"
    found = importlib.util.find_spec(package)
    if found is not None and found.origin and Path(found.origin).resolve() != own:
        raise ImportError(
            f"{found.origin} hides the package '{package}' of blacksmith-sweeps. Rename it, or "
            "move your script to another folder"
        )


def _with_one_input_error(function: Callable[..., Any]) -> Callable[..., Any]:
    """`analysis` has an InputError of its own, since it imports nothing of `trainable`."""
    from sweeps.own_analysis import analysis
    from trainable.errors import InputError

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except analysis.InputError as error:
            raise InputError(*error.args) from None

    return call
