"""WideResNets (Zagoruyko and Komodakis, 2016, arXiv 1605.07146).

The layers have the names that published robust checkpoints use, so that those load as they are.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from blacksmith.common.errors import InputError, unknown

MOST_DEPTH = 202
MOST_WIDTH = 32

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Activation] = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "swish": functional.silu,
    "gelu": functional.gelu,
}


class WideBlock(nn.Module):
    """A residual block with the activation before its convolutions."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, act: Activation, pads_after: bool
    ) -> None:
        super().__init__()
        self._act = act
        self._pads_after = pads_after and stride > 1
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _convolution(inputs, outputs, 3, stride, is_padded=not self._pads_after)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3, 1)
        self.convShortcut = _convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, h: Tensor) -> Tensor:
        activated = self._act(self.bn1(h))
        padded = functional.pad(activated, (0, 1, 0, 1)) if self._pads_after else activated
        branch = self.conv2(self._act(self.bn2(self.conv1(padded))))
        return branch.add_(h if self.convShortcut is None else self.convShortcut(activated))


class WideResNet(nn.Module):
    """A WideResNet for small images, such as wrn_28_10 or wrn_34_10."""

    pretrained_cfg: ClassVar = {"classifier": "fc"}  # as timm's models name their head
    pads_after: ClassVar = False  # a strided convolution's input, and not on both sides
    usual_act: ClassVar = "relu"

    def __init__(
        self,
        depth: int,
        width: int,
        num_classes: int,
        in_chans: int,
        img_size: int,
        act: str | None = None,
    ) -> None:
        super().__init__()
        blocks, rest = divmod(depth - 4, 6)
        if rest or blocks < 1 or depth > MOST_DEPTH or not 1 <= width <= MOST_WIDTH:
            raise InputError(
                f"model: there is no wrn_{depth}_{width}. The depth is 10, 16, 22 and so on up to "
                f"{MOST_DEPTH}, and the width is from 1 to {MOST_WIDTH}"
            )
        if (act := act or self.usual_act) not in _ACTIVATIONS:
            raise unknown("model.args.act", act, _ACTIVATIONS)
        self._act = _ACTIVATIONS[act]
        block = partial(WideBlock, act=self._act, pads_after=self.pads_after)
        self.conv1 = _convolution(in_chans, 16, 3, 1)
        self.block1 = _group(block, blocks, 16, 16 * width, stride=1)
        self.block2 = _group(block, blocks, 16 * width, 32 * width, stride=2)
        self.block3 = _group(block, blocks, 32 * width, 64 * width, stride=2)
        self.bn1 = nn.BatchNorm2d(64 * width)
        self.fc = nn.Linear(64 * width, num_classes)
        nn.init.zeros_(self.fc.bias)

    def forward_features(self, images: Tensor) -> Tensor:
        h = self.block3(self.block2(self.block1(self.conv1(images))))
        return self._act(self.bn1(h)).mean((2, 3))

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.fc(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.forward_features(images))


class DmWideResNet(WideResNet):
    """DeepMind's WideResNet, such as dm_wrn_28_10, with SiLU and TensorFlow's padding."""

    pads_after: ClassVar = True
    usual_act: ClassVar = "silu"


def _group(
    block: Callable[..., nn.Module], blocks: int, inputs: int, outputs: int, stride: int
) -> nn.Module:
    first = block(inputs, outputs, stride)
    others = (block(outputs, outputs, 1) for _ in range(blocks - 1))
    return nn.Sequential(OrderedDict(layer=nn.Sequential(first, *others)))


def _convolution(
    inputs: int, outputs: int, side: int, stride: int, is_padded: bool = True
) -> nn.Conv2d:
    layer = nn.Conv2d(
        inputs, outputs, side, stride, padding=side // 2 if is_padded else 0, bias=False
    )
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer
