"""The weights that AWP and LAP move."""

from torch import Tensor, nn

_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.Linear)


def layer_weights(network: nn.Module) -> list[Tensor]:
    """Return the weights of the convolutions and linear layers, in the parameters' order."""
    of_layers = set()
    for module in network.modules():
        if isinstance(module, _LAYERS):
            of_layers.add(module.weight)
        elif isinstance(module, nn.MultiheadAttention):  # it has no module for its first layer
            of_layers.add(module.in_proj_weight)
    return [
        weight for weight in network.parameters() if weight in of_layers and weight.requires_grad
    ]


def relative_to(weight: Tensor, direction: Tensor, size: float) -> Tensor:
    """Scale a direction to `size` times the weight's norm. No direction gives no change."""
    return direction * (size * weight.detach().norm() / (direction.norm() + 1e-20))
