"""Schedules of Blacksmith's forge rate λ: the chance that a batch is forged, set each epoch."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import Block, Share
from blacksmith.common.settings.merging import Layer, flattened, merge, nested
from blacksmith.trainable.training.schedules import cosine_between, has_reached

_UNUSED_KEYS = {
    "constant": ("end", "at"),
    "linear": ("at",),
    "cosine": ("at",),
}


class ForgeRate(Block):
    """Keys that the schedule does not read are dropped, so that a grid can vary it alone."""

    schedule: Literal["constant", "step", "linear", "cosine"] = "step"
    start: Share = 0.66
    end: Share = 0.33
    at: Share = 0.5  # the share of the epochs after which a step falls

    def in_epoch(self, epoch: int, epochs: int) -> float:
        progress = epoch / max(1, epochs - 1)
        match self.schedule:
            case "constant":
                return self.start
            case "step":
                return self.end if has_reached(epoch, epochs, self.at) else self.start
            case "linear":
                return self.start + (self.end - self.start) * progress
            case "cosine":
                return cosine_between(self.start, self.end, progress)

    @model_validator(mode="before")
    @classmethod
    def _ignore_unused(cls, given: Any) -> Any:
        return _used(given) if isinstance(given, dict) else given

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _used(serialize(self))


def _used(keys: dict[str, Any]) -> dict[str, Any]:
    unused = _UNUSED_KEYS.get(str(keys.get("schedule")), ())
    return {key: value for key, value in keys.items() if key not in unused}


def check_keys_take_effect(
    stacks: Iterable[Sequence[Layer]], methods: Iterable[Block]
) -> list[str]:
    """Refuse a key that is laid over a schedule that never reads it, and return warnings.

    `stacks` has the layers of each run's settings, the weakest first. `methods` has the `method`
    block of each run.
    """
    rates = [getattr(method, "forge_rate", None) for method in methods]
    if not any(rates):
        return []
    read = {key for rate in rates if isinstance(rate, ForgeRate) for key in rate.model_dump()}
    warnings = []
    for layers in stacks:
        merged = _stated(merge(*layers))
        idle = [key for key in _UNUSED_KEYS.get(str(merged.get("schedule")), ()) if key in merged]
        for key in (key for key in idle if key not in read):
            stated = map(_stated, reversed(layers))
            last = next(own for own in stated if key in own or "schedule" in own)
            message = (
                f"method.forge_rate.{key} has no effect under the schedule {merged['schedule']}"
            )
            if "schedule" not in last:
                raise InputError(
                    f"{message}, which it inherits (a plain number is constant). "
                    "Add method.forge_rate.schedule: step"
                )
            if key in last:
                warnings.append(message)
    return list(dict.fromkeys(warnings))


def _stated(layer: Layer) -> Layer:
    prefix = "method.forge_rate."
    flat = flattened(nested(layer))
    return {key.removeprefix(prefix): flat[key] for key in flat if key.startswith(prefix)}
