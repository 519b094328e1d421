"""The FastAT Benchmark's two ResNets, for small images."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from blacksmith.common.errors import unknown
from blacksmith.trainable.models.small import FeaturesThenHead

_SHORTCUTS = ("activated", "raw")  # what a block's strided 1×1 convolution reads


def _convolution(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class BasicBlock(nn.Module):
    """A ResNet's residual block, with the activation after the sum."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _convolution(inputs, outputs, stride=stride),
            *_activation(outputs),
            _convolution(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )
        projection = (
            [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
            if stride > 1
            else []
        )
        self.shortcut = nn.Sequential(*projection)

    def forward(self, h: Tensor) -> Tensor:
        return self.branch(h).add_(self.shortcut(h)).relu_()


class PreActBlock(nn.Module):
    """A residual block with the activation before its convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int, projects_raw: bool) -> None:
        super().__init__()
        self._projects_raw = projects_raw
        self.activation = nn.Sequential(*_activation(inputs))
        self.branch = nn.Sequential(
            _convolution(inputs, outputs, stride=stride),
            *_activation(outputs),
            _convolution(outputs, outputs),
        )
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, h: Tensor) -> Tensor:
        activated = self.activation(h)
        branch = self.branch(activated)
        if self.shortcut is None:
            return branch.add_(h)
        return branch.add_(self.shortcut(h if self._projects_raw else activated))


def resnet18_cifar(num_classes: int, in_chans: int, img_size: int, width: int = 64) -> nn.Module:
    """ResNet-18 with a 3×3 stem and no max-pool, for 32×32 images."""
    return _resnet(
        [_convolution(in_chans, width), *_activation(width)], BasicBlock, width, num_classes
    )


def preact_resnet18(
    num_classes: int,
    in_chans: int,
    img_size: int,
    width: int = 64,
    shortcut: str = "activated",
    last_norm: bool = False,
) -> nn.Module:
    """PreActResNet-18. By default it is the FastAT Benchmark's, with no last BatchNorm."""
    if shortcut not in _SHORTCUTS:
        raise unknown("model.args.shortcut", shortcut, _SHORTCUTS)
    block = partial(PreActBlock, projects_raw=shortcut == "raw")
    return _resnet([_convolution(in_chans, width)], block, width, num_classes, last_norm)


def _resnet(
    layers: list[nn.Module],
    block: Callable[[int, int, int], nn.Module],
    width: int,
    classes: int,
    last_norm: bool = False,
) -> nn.Module:
    for stride in (1, 2, 2, 2):
        layers += [block(width, stride * width, stride), block(stride * width, stride * width, 1)]
        width *= stride
    if last_norm:
        layers += _activation(width)
    return FeaturesThenHead(
        nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), width, classes
    )
