"""How one layer of settings is laid over another."""

import re
from collections.abc import Mapping
from typing import Any

from blacksmith.common.errors import InputError

Layer = dict[str, Any]

# Where a bare string stands for {name: ...}.
NAMED_BLOCKS = frozenset({"data", "model", "method", "optimizer", "schedule", "forge_schedule"})
_MOST_DEPTH = 50
_PAPER_SPELLINGS = {"fgsm": "fgsmat", "rsfgsm": "fgsmrs"}


def canonical_name(name: object) -> str:
    """Return the form in which names are compared: `N-FGSM` and `n_fgsm` are one method."""
    bare = re.sub(r"[\s_()-]", "", str(name).lower())
    return _PAPER_SPELLINGS.get(bare, bare)


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Lay each layer over those before it. Keys may be dotted paths.

    Mappings merge and all else replaces, but a block whose name changes starts afresh.
    """
    merged: Layer = {}
    for layer in layers:
        merged = _overlay(merged, nested(layer))
    return merged


def nested(layer: Mapping[str, Any], parent: str = "", depth: int = 0) -> Layer:
    """Return a layer in its long form: dotted keys are unfolded, and shorthands spelled out."""
    if depth > _MOST_DEPTH:
        raise InputError(
            f"a setting's path is over the limit of {_MOST_DEPTH} parts, at '{parent}'"
        )
    unfolded: Layer = {}
    for path, value in layer.items():
        key, _, rest = str(path).partition(".")
        value = _long_form(key, {rest: value} if rest else value, parent, depth)
        unfolded[key] = _join(unfolded[key], value, key) if key in unfolded else value
    return unfolded


def joined(*layers: Mapping[str, Any]) -> Layer:
    """Join layers of equal rank, and refuse any that disagree."""
    whole: Layer = {}
    for layer in layers:
        whole = _join(whole, nested(layer), "")
    return whole


def flattened(layer: Mapping[str, Any], prefix: str = "") -> Layer:
    """Return each of a layer's values under its dotted path."""
    flat: Layer = {}
    for key, value in layer.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def value_at(settings: Any, path: str, default: Any = None) -> Any:
    """Return the value under a dotted path. A constant forge rate is given as its plain number."""
    for key in path.split("."):
        if not isinstance(settings, Mapping) or key not in settings:
            return default
        settings = settings[key]
    is_rate = path == "method.forge_rate" and isinstance(settings, Mapping)
    return settings["start"] if is_rate and settings.get("schedule") == "constant" else settings


def _long_form(key: str, value: Any, parent: str, depth: int) -> Any:
    if isinstance(value, Mapping):
        return nested(value, key, depth + 1)
    if key in NAMED_BLOCKS and parent not in ("forge_rate", "args") and isinstance(value, str):
        return {"name": value}
    if key == "forge_rate" and parent == "method" and isinstance(value, str):
        return {"schedule": value} if value.isalpha() else {"schedule": "constant", "start": value}
    if key == "forge_rate" and parent == "method" and isinstance(value, int | float):
        return {"schedule": "constant", "start": value}
    return value


def _join(first: Any, second: Any, path: str) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        if first != second:
            raise InputError(f"{path.lstrip('.')}: is set twice, to {first!r} and to {second!r}")
        return first
    shared = {key: _join(first[key], second[key], f"{path}.{key}") for key in first.keys() & second}
    return first | second | shared


def _overlay(below: Layer, above: Layer) -> Layer:
    merged = dict(below)
    for key, value in above.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict) and _same_kind(old, value):
            value = _overlay(old, value)
        merged[key] = value
    return merged


def _same_kind(old: Layer, new: Layer) -> bool:
    names = {canonical_name(block["name"]) for block in (old, new) if "name" in block}
    return len(names) < 2
