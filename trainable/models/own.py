"""A user's own model: how it is named, and how it is built."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import torch
from pydantic import BeforeValidator, ValidationInfo
from torch import nn

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import as_mapping, key_error
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.models.catalogue import built_in_model, usual_spelling
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.user_code.own_code import OwnCode
from blacksmith.trainable.user_code.registry import register

BuilderT = TypeVar("BuilderT", bound=Callable[..., nn.Module])


def register_model(name: str) -> Callable[[BuilderT], BuilderT]:
    """Make the decorated class, or function that builds a module, available as `model: name`.

    It is called with `model.args`, and with `num_classes`, `in_chans` and `img_size` where it has
    parameters of those names. The module maps a batch of images to logits.
    """
    if not isinstance(name, str):
        raise InputError("give the model a name, as in @register_model('net')")

    def decorate(build: BuilderT) -> BuilderT:
        if isinstance(build, nn.Module) or not callable(build):
            raise InputError(
                f"the model '{name}' must be a class or a function, since each run builds its own"
            )
        if built_in_model(name):
            raise InputError(f"'{name}' is the name of a built-in model. Choose another")
        register("model", name, build)
        return build

    return decorate


def parse_model(given: Any, info: ValidationInfo) -> ModelSettings:
    """Validate a `model` block. The validation's context may be the launch's OwnCode."""
    if isinstance(given, ModelSettings):
        return given
    settings = ModelSettings.model_validate(as_mapping(given))
    code = info.context or OwnCode()
    if settings.file is None and settings.name not in code.registered("model", None):
        return settings.model_copy(update={"name": usual_spelling(settings.name)})
    try:
        settings._own = code.find("model", settings.name, settings.file)
    except InputError as error:
        raise key_error("file", str(error)) from None
    return settings


Model = Annotated[ModelSettings, BeforeValidator(parse_model)]


def build_own(settings: ModelSettings, shape: DataShape) -> nn.Module:
    """Build the user's module, with all of its weights in place."""
    taken = inspect.signature(settings.own).parameters
    of_data = {"num_classes": shape.classes, "in_chans": shape.channels, "img_size": shape.side}
    arguments = {key: value for key, value in of_data.items() if key in taken} | settings.args
    if settings.patch_size:
        arguments["patch_size"] = settings.patch_size
    body = settings.own(**arguments)
    if not isinstance(body, nn.Module):
        raise InputError(f"model: {settings.name} gives a {type(body).__name__}, not an nn.Module")
    if not list(body.parameters()):
        raise InputError(f"model: {settings.name} has no weights to train")
    if any(map(nn.parameter.is_lazy, body.parameters())):
        with torch.no_grad():
            body.eval()(torch.zeros(2, shape.channels, shape.side, shape.side))
    return body.train()
