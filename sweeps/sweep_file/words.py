"""Settings as they appear in the names of runs."""

from collections.abc import Mapping
from typing import Any

from trainable.settings.blocks import radius_text
from trainable.settings.merging import flattened


def value_text(key: str, value: Any) -> str:
    """A setting's value in few characters."""
    if isinstance(value, Mapping) and key == "data" and value.get("label"):
        return str(value["label"])
    if isinstance(value, Mapping):
        return ",".join(
            str(part) if name == "name" else f"{name}={value_text(name, part)}"
            for name, part in flattened(value).items()
        )
    if isinstance(value, float):
        return radius_text(value) if key == "epsilon" else f"{value:.4g}"
    return str(value).rpartition("/")[2] if str(value).startswith("/") else str(value)
