"""In eval mode, BatchNorm is a scale and a shift, which the convolution before it can absorb."""

import copy
from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def with_norms_folded(model: nn.Module) -> nn.Module:
    """A copy that equals the model up to rounding, or the model itself if nothing folds."""
    if not _foldable(model):
        return model
    folded = copy.deepcopy(model)
    for layers, place in _foldable(folded):
        layers[place] = fuse_conv_bn_eval(layers[place], layers[place + 1])  # type: ignore[type-var, arg-type]
        layers[place + 1] = nn.Identity()
    return folded


def _foldable(model: nn.Module) -> list[tuple[nn.Sequential, int]]:
    """Each sequence with the place of a convolution in it that BatchNorm follows."""
    places = []
    # Exact types, since a subclass may run its layers in any way.
    for layers in model.modules():
        if type(layers) is not nn.Sequential:
            continue
        for place, (first, second) in enumerate(pairwise(layers)):
            is_pair = type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d
            if is_pair and second.track_running_stats:
                places.append((layers, place))
    return places
