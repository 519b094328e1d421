"""One run of adversarial training. Names load on first use, so importing this needs no torch."""

from importlib import import_module
from typing import Any

_HOMES = {
    "AdversarialTrainable": "tune",
    "Batch": "methods.base",
    "InputError": "errors",
    "Method": "methods.base",
    "MethodSettings": "methods.base",
    "attack": "evaluation.in_memory",
    "evaluate_model": "evaluation.in_memory",
    "export": "exporting",
    "load_model": "models.saved",
    "load_test_data": "evaluation.stored_data",
    "register_attack": "evaluation.own_attacks",
    "register_method": "methods.registry",
    "register_model": "models.own",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
