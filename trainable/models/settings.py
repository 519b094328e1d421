"""The `model` block."""

from typing import Any, Literal

from pydantic import PrivateAttr, field_validator

from blacksmith.common.settings.blocks import Block, Count, Named, Number, Positive

# Settings without which a model does not train. Anything that the user states outranks them.
MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "small_vit": {"optimizer": {"name": "adamw", "lr": 3e-3}, "epsilon_ramp": 0.3},
}


class Normalization(Block):
    """The mean and standard deviation of each channel, for pixels in [0,1]."""

    mean: tuple[Number, ...]  # one a channel
    std: tuple[Positive, ...]


class ModelSettings(Named):
    """Which network is trained, and the weights that it starts from."""

    pretrained: bool | str = False  # true for timm's weights of that name, a file, or OWNER/NAME
    patch_size: Count | None = None  # pixels; by default the model's own
    checkpoint_key: str | None = None  # the part of that file, where it holds several models
    # True for the training images' statistics. Pretrained weights get their own by default.
    normalize: bool | Literal["pretrained"] | Normalization = True
    args: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults. For the constructor
    file: str | None = None  # the Python file of a user's own model
    _own: Any = PrivateAttr(None)

    @property
    def own(self) -> Any:
        """The user's class or function that the name stood for. None for any other model."""
        return self._own

    @field_validator("normalize", mode="before")
    @classmethod
    def _one_kind_at_a_time(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return Normalization.model_validate(given)
        if not isinstance(given, bool) and given != "pretrained":
            raise ValueError("expected true, false, pretrained or {mean: [...], std: [...]}")
        return given
