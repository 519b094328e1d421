"""Completes what earlier releases stored, in memory, as it is read. No stored file changes.

What they did not measure cannot be completed here. `trainable/run/review.py` judges such runs.
"""

from typing import Any

# Settings that came after release 0.1, with the values that its runs had in effect. Without them,
# old and new runs would share no mean.
_OF_EVERY_RUN = {"norm": "linf"}
_OF_THE_DATA = {"extra": None}
_OF_TRAINING = {"compile": False, "natural_epochs": 0, "guard": False}
_OF_THE_PROBE = {"alarm": True}
_OF_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "sgd": {"layer_decay": None, "nesterov": False},
    "adamw": {"layer_decay": None, "betas": [0.9, 0.999]},
}


def completed_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a run's stored settings, with those that its release did not have."""
    settings = _with(stored, _OF_EVERY_RUN)
    settings["data"] = _with(stored["data"], _OF_THE_DATA)
    if "probe" not in stored:  # a model from elsewhere was never trained here
        return settings
    for key in ("optimizer", "natural_optimizer"):
        if optimizer := stored.get(key):
            settings[key] = _with(optimizer, _OF_OPTIMIZERS.get(optimizer["name"], {}))
    return _with(settings, _OF_TRAINING) | {"probe": _with(stored["probe"], _OF_THE_PROBE)}


def _with(stored: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    return stored | {key: value for key, value in later.items() if key not in stored}
