"""The names that other code gives to the weights of the architectures that we build."""

import re
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from blacksmith.common.errors import InputError
from blacksmith.trainable.models.settings import ModelSettings

# Of a transformers ViT, of a ResNet, and of DeepMind's WideResNet.
FIRST_NAMES = ("embeddings.cls_token", "conv1.weight", "init_conv.weight")
# How transformers 4 and 5 name a ViT's weights, and how timm does.
_TRANSFORMERS_NAMES = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^(encoder\.)?layers?\.", "blocks."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.attention\.(q|k|v)(uery|ey|alue)", r"attention.\1_proj"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"^layernorm", "norm"),
)
# How DeepMind's WideResNet names its layers, and how ours does.
_DEEPMIND_NAMES = (
    (r"^init_conv", "conv1"),
    (r"^batchnorm\.", "bn1."),
    (r"^logits", "fc"),
    *((rf"^layer\.{group}\.block", f"block{group + 1}.layer") for group in range(3)),
    *((f"batchnorm_{place}", f"bn{place + 1}") for place in range(2)),
    *((f"conv_{place}", f"conv{place + 1}") for place in range(2)),
    (r"\.shortcut", ".convShortcut"),
)
# How most CIFAR scripts name the layers of a ResNet-18's block, and how we do.
_BASIC_BLOCK = {"conv1": "branch.0", "bn1": "branch.1", "conv2": "branch.3", "bn2": "branch.4"}
_PRE_ACT_BLOCK = {
    "bn1": "activation.0",
    "conv1": "branch.0",
    "bn2": "branch.1",
    "conv2": "branch.3",
    "shortcut.0": "shortcut",
}


def in_our_names(state: dict[str, Tensor], ours: Collection[str]) -> dict[str, Tensor]:
    """Return the weights under the names of the model that has the weights `ours`."""
    if "embeddings.cls_token" in state and "embeddings.cls_token" not in ours:
        return _of_transformers_vit(state)
    if "layer1.0.conv1.weight" in state and "features.3.branch.0.weight" in ours:
        is_pre_act = "features.1.activation.0.weight" in ours
        return {_resnet_name(key, is_pre_act): value for key, value in state.items()}
    if "init_conv.weight" in state and "block1.layer.0.conv1.weight" in ours:
        return _renamed(state, _DEEPMIND_NAMES)
    return state


def refuse_other_twin(checkpoint: Collection[str], settings: ModelSettings) -> None:
    """Refuse weights that would fit the model, though it may compute otherwise than theirs did."""

    def holds(name: str) -> bool:
        return any(f".{key}".endswith(f".{name}") for key in checkpoint)

    if settings.own:
        return
    if settings.name.startswith("wrn_") and holds("init_conv.weight"):
        raise InputError(
            f"model: these weights are of DeepMind's WideResNet, which is dm_{settings.name}"
        )
    is_unsure = settings.name == "preact_resnet18" and "shortcut" not in settings.args
    if is_unsure and holds("layer1.0.conv1.weight"):
        raise InputError(
            "model.args.shortcut: two kinds of PreActResNet have these layers. Give `raw` if a "
            "block's shortcut reads its input, as in RobustBench's PreActBlock, or `activated` if "
            "it reads that after BatchNorm and ReLU, as in the FastAT Benchmark"
        )


def _renamed(state: dict[str, Tensor], names: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in names:
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    return renamed


def _of_transformers_vit(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = _renamed(state, _TRANSFORMERS_NAMES)
    for key in [key for key in renamed if "attention.q_proj" in key]:
        parts = [renamed.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        renamed[key.replace("attention.q_proj", "attn.qkv")] = torch.cat(parts)
    return renamed


def _resnet_name(key: str, is_pre_act: bool) -> str:
    layer, _, weight = key.replace("downsample", "shortcut").rpartition(".")
    if block := re.fullmatch(r"layer([1-4])\.([01])\.(.+)", layer):
        stem_layers = 1 if is_pre_act else 3
        place = stem_layers + 2 * (int(block[1]) - 1) + int(block[2])
        inner = (_PRE_ACT_BLOCK if is_pre_act else _BASIC_BLOCK).get(block[3], block[3])
        return f"features.{place}.{inner}.{weight}"
    outer = {"conv1": "features.0", "linear": "head", "fc": "head"}
    outer |= {"bn": "features.9"} if is_pre_act else {"bn1": "features.1"}
    return f"{outer[layer]}.{weight}" if layer in outer else key
