"""Many runs: sweep files, searches, and their launch on Ray. Names load on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "AshaScheduler": "tune.scheduler",
    "SweepSearcher": "tune.searcher",
    "evaluate": "commands.evaluate",
    "open_sweep": "launch.opening",
    "ray_session": "execution.ray_session",
    "replay": "commands.replay",
    "run": "commands.run",
    "status": "commands.status",
    "train": "commands.train",
    "trust": "commands.trusting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
