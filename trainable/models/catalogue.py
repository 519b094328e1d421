"""The built-in models by name."""

import inspect
import re
from collections.abc import Callable
from functools import partial

from torch import nn

from blacksmith.trainable.models.resnets import preact_resnet18, resnet18_cifar
from blacksmith.trainable.models.small import small_cnn, small_vit
from blacksmith.trainable.models.wide_resnet import DmWideResNet, WideResNet

Builder = Callable[..., nn.Module]

_BY_NAME: dict[str, Builder] = {
    build.__name__: build for build in (small_cnn, small_vit, resnet18_cifar, preact_resnet18)
}
_WIDE_RESNET = re.compile(r"(dm[_-])?wrn[_-](\d{1,6})[_-](\d{1,6})", re.IGNORECASE)
EXAMPLE_NAMES = (*_BY_NAME, "wrn_28_10", "wrn_34_10", "dm_wrn_28_10")


def built_in_model(name: str) -> Builder | None:
    """Return what builds the built-in model of that name, or None if there is none."""
    if sizes := _WIDE_RESNET.fullmatch(name):
        return partial(DmWideResNet if sizes[1] else WideResNet, int(sizes[2]), int(sizes[3]))
    return _BY_NAME.get(name)


def usual_spelling(name: str) -> str:
    """Spell a WideResNet's name as tables do, so that `WRN-28-10` is wrn_28_10."""
    return name.lower().replace("-", "_") if _WIDE_RESNET.fullmatch(name) else name


def summaries() -> dict[str, str]:
    """Return one line about each built-in model."""
    builders = _BY_NAME | {"wrn_DEPTH_WIDTH": WideResNet, "dm_wrn_DEPTH_WIDTH": DmWideResNet}
    return {name: (inspect.getdoc(b) or "").partition("\n")[0] for name, b in builders.items()}
