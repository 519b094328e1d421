"""Two small networks that train in seconds on a CPU."""

from typing import Any

from torch import Tensor, nn


class FeaturesThenHead(nn.Module):
    """A network with the part of timm's interface that we rely on."""

    def __init__(self, features: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def small_cnn(num_classes: int, in_chans: int, img_size: int, width: int = 16) -> nn.Module:
    """Three 3×3 convolutions with BatchNorm and ReLU, then a linear layer."""
    layers: list[nn.Module] = []
    for channels, stride in ((width, 1), (2 * width, 2), (2 * width, 2)):
        convolution = nn.Conv2d(in_chans, channels, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        in_chans = channels
        img_size = -(-img_size // stride)
    features = nn.Sequential(*layers, nn.Flatten())
    return FeaturesThenHead(features, in_chans * img_size**2, num_classes)


def small_vit(img_size: int, **arguments: Any) -> nn.Module:
    """A ViT of 4 blocks, width 32 and 2 heads, on a 4×4 grid of patches."""
    from timm.models.vision_transformer import VisionTransformer

    sizes = {"embed_dim": 32, "depth": 4, "num_heads": 2, "mlp_ratio": 2.0}
    vit = VisionTransformer(
        img_size=img_size, **{"patch_size": max(1, img_size // 4), **sizes, **arguments}
    )
    # With timm's 0.02, the patches' positions are lost, and so small a ViT stays at chance.
    nn.init.normal_(vit.pos_embed, std=1.0)
    return vit
