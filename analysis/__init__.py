"""Finished runs: loading, statistics, tables and plots. Names load on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "InputError": "errors",
    "Results": "loading",
    "load": "loading",
    "plot": "reporting",
    "report": "reporting",
    "save_plots": "reporting",
    "summarize": "reporting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
