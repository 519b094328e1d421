"""WideResNets (Zagoruyko and Komodakis, 2016, arXiv 1605.07146).

The layers have the names that published robust checkpoints use, so that those load as they are.
"""

from collections import OrderedDict
from typing import ClassVar

from torch import Tensor, nn

from blacksmith.common.errors import InputError

MOST_DEPTH = 202
MOST_WIDTH = 32


class WideBlock(nn.Module):
    """A residual block with the activation before its convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3, 1)
        self.convShortcut = _convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, h: Tensor) -> Tensor:
        activated = self.bn1(h).relu_()
        branch = self.conv2(self.bn2(self.conv1(activated)).relu_())
        return branch.add_(h if self.convShortcut is None else self.convShortcut(activated))


class WideResNet(nn.Module):
    """A WideResNet for small images, such as wrn_28_10 or wrn_34_10."""

    pretrained_cfg: ClassVar = {"classifier": "fc"}  # as timm's models name their head

    def __init__(
        self, depth: int, width: int, num_classes: int, in_chans: int, img_size: int
    ) -> None:
        super().__init__()
        blocks, rest = divmod(depth - 4, 6)
        if rest or blocks < 1 or depth > MOST_DEPTH or not 1 <= width <= MOST_WIDTH:
            raise InputError(
                f"model: there is no wrn_{depth}_{width}. The depth is 10, 16, 22 and so on up to "
                f"{MOST_DEPTH}, and the width is from 1 to {MOST_WIDTH}"
            )
        self.conv1 = _convolution(in_chans, 16, 3, 1)
        self.block1 = _group(blocks, 16, 16 * width, stride=1)
        self.block2 = _group(blocks, 16 * width, 32 * width, stride=2)
        self.block3 = _group(blocks, 32 * width, 64 * width, stride=2)
        self.bn1 = nn.BatchNorm2d(64 * width)
        self.fc = nn.Linear(64 * width, num_classes)
        nn.init.zeros_(self.fc.bias)

    def forward_features(self, images: Tensor) -> Tensor:
        h = self.block3(self.block2(self.block1(self.conv1(images))))
        return self.bn1(h).relu_().mean((2, 3))

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.fc(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.forward_features(images))


def _group(blocks: int, inputs: int, outputs: int, stride: int) -> nn.Module:
    first = WideBlock(inputs, outputs, stride)
    others = (WideBlock(outputs, outputs, 1) for _ in range(blocks - 1))
    return nn.Sequential(OrderedDict(layer=nn.Sequential(first, *others)))


def _convolution(inputs: int, outputs: int, side: int, stride: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer
