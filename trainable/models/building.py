"""Builds the network that a `model` block names, at the data's image size."""

import copy

import torch
from torch import nn

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.models.catalogue import EXAMPLE_NAMES, built_in_model
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.normalization import normalization_of, stored_statistics
from blacksmith.trainable.models.own import build_own
from blacksmith.trainable.models.own_network import OwnNetwork
from blacksmith.trainable.models.programs import are_probabilities, unrepeatability
from blacksmith.trainable.models.settings import ModelSettings, Normalization


def build_network(
    settings: ModelSettings, shape: DataShape, of_data: Normalization | None = None
) -> Network:
    """Build the network with random weights, drawn from torch's global generator."""
    body = _build_body(settings, shape)
    statistics = normalization_of(settings, shape.channels, of_data)
    kind = OwnNetwork if settings.own else Network
    return kind(body, statistics.mean, statistics.std)


def checked_network(settings: ModelSettings, shape: DataShape) -> Network:
    """Build the network and pass images through it, to refuse bad settings before any training."""
    if settings.patch_size and shape.side % settings.patch_size:
        raise InputError(
            f"model.patch_size = {settings.patch_size}: does not divide the image size {shape.side}"
        )
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            network = build_network(settings, shape).eval()
            _check_output(network, shape)
    except InputError:
        raise
    except Exception as error:  # timm checks its arguments with every kind of exception
        raise InputError(
            f"model: {settings.name} cannot be built with these settings for "
            f"{shape.side}×{shape.side} images: {error or type(error).__name__}"
        ) from None
    if not settings.own and any(map(_corrupts_memory, network.modules())):
        raise InputError(
            f"model: {settings.name} is too narrow with these settings. PyTorch crashes on a "
            "strided 1×1 convolution of fewer than 8 channels"
        )
    return network


def statistics_in_checkpoint(settings: ModelSettings, shape: DataShape) -> dict[str, Normalization]:
    """Return the normalisation that a weights file holds, by its names there, if it holds one."""
    if not isinstance(settings.pretrained, str):
        return {}
    plain = checked_network(settings.model_copy(update={"normalize": False}), shape)
    return stored_statistics(settings, plain.body, shape.channels)


def _check_output(network: Network, shape: DataShape) -> None:
    pixels = torch.zeros(2, shape.channels, shape.side, shape.side)
    logits = network(pixels)
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, shape.classes):
        raise ValueError(f"its output is not one logit for each of {shape.classes} classes")
    if isinstance(network, OwnNetwork):
        network.check_depth(pixels)
        if are_probabilities(logits):
            raise ValueError("it gives probabilities. Leave out its last softmax")
        _check_repeatable(network, pixels.shape[1:])


def _check_repeatable(network: Network, image_shape: torch.Size) -> None:
    """Refuse a model whose logits are random or depend on the batch, which spoils any test."""
    shaken = copy.deepcopy(network)
    for weight in shaken.parameters():
        if not weight.any():  # a layer that starts at zero would hide what comes before it
            weight.normal_(std=0.1)
    images = torch.rand(4, *image_shape)
    if fault := unrepeatability(shaken(images), shaken(images), shaken(images[:2])):
        raise InputError(
            f"model: in eval mode, its logits change {fault}. Random layers and batch statistics "
            "must follow `self.training`, as in dropout(x, training=self.training)"
        )


def _corrupts_memory(layer: nn.Module) -> bool:
    """Return whether a layer crashes torch 2.14's channels-last backward pass, with AVX2."""
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < 8


def _build_body(settings: ModelSettings, shape: DataShape) -> nn.Module:
    built_in = built_in_model(settings.name)
    if settings.pretrained is True and (settings.own or built_in):
        raise InputError(f"model.pretrained: {settings.name} has no published weights")
    if settings.own:
        return build_own(settings, shape)
    arguments = {"num_classes": shape.classes, "in_chans": shape.channels, **settings.args}
    if settings.patch_size:
        arguments["patch_size"] = settings.patch_size
    if built_in:
        return built_in(img_size=shape.side, **arguments)
    import timm

    if not timm.is_model(settings.name):
        hint = suggest(settings.name, [*EXAMPLE_NAMES, *timm.list_models()])
        raise InputError(f"model: there is no '{settings.name}'. {hint}")
    if refused := {"pretrained", "checkpoint_path", "pretrained_cfg_overlay"} & set(arguments):
        raise InputError(f"model.args.{refused.pop()}: give weights with model.pretrained")
    published = timm.models.get_pretrained_cfg(settings.name)
    if published is None or published.fixed_input_size:
        arguments["img_size"] = shape.side
    return timm.create_model(settings.name, **arguments)
