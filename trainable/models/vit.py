"""Runs part of a vision transformer whose head reads a class token."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer


def reads_class_token(body: nn.Module) -> bool:
    """Return whether this is one of timm's plain ViTs, with a head that reads the class token."""
    if not hasattr(body, "cls_token"):
        return False
    from timm.models.vision_transformer import VisionTransformer

    return (
        isinstance(body, VisionTransformer)
        and type(body).forward_features is VisionTransformer.forward_features
        and body.global_pool == "token"
        and body.cls_token is not None
        and body.attn_pool is None
    )


def embed(vit: VisionTransformer, images: Tensor) -> Tensor:
    """Return the tokens that enter the first block."""
    return vit.norm_pre(vit.patch_drop(vit._pos_embed(_patch_tokens(vit.patch_embed, images))))


def class_tokens(vit: VisionTransformer, images: Tensor, depth: int) -> Tensor:
    """Return what the head would read if the network ended after `depth` blocks."""
    *earlier, last = list(vit.blocks)[:depth]
    tokens = embed(vit, images)
    for block in earlier:
        tokens = block(tokens)
    return vit.norm(_leading_outputs(last, tokens, vit.num_prefix_tokens))


def lower_half(vit: VisionTransformer) -> list[nn.Parameter]:
    """Return the weights that Forging trains: embeddings, lower blocks and the final norm."""
    upper = [*list(vit.blocks)[len(vit.blocks) // 2 :], vit.head, getattr(vit, "head_dist", None)]
    frozen = {weight for part in upper if part is not None for weight in part.parameters()}
    return [weight for weight in vit.parameters() if weight not in frozen]


def _patch_tokens(layer: Any, images: Tensor) -> Tensor:
    """Embed patches by a matrix product, whose input gradient is quicker than a convolution's."""
    from timm.layers import PatchEmbed

    is_plain = type(layer) is PatchEmbed and layer.flatten and not layer.dynamic_img_pad
    if not is_plain or images.shape[2:] != layer.img_size:
        return layer(images)
    rows, columns = layer.grid_size
    height, width = layer.patch_size
    pixels = images[:, :, : rows * height, : columns * width]
    pixels = pixels.unflatten(3, (columns, width)).unflatten(2, (rows, height))
    # Image, row, column, and then a patch in the order of channels-last memory.
    patches = pixels.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
    weight = layer.proj.weight.permute(0, 2, 3, 1).flatten(1)
    return layer.norm(functional.linear(patches, weight, layer.proj.bias))


def _leading_outputs(block: Block, tokens: Tensor, count: int) -> Tensor:
    """Return the block's output for its first `count` tokens, at almost no cost for the others."""
    if not _is_standard(block):
        return block(tokens)[:, :count]
    attended = _attended(block.attn, block.norm1(tokens), count)
    leading = tokens[:, :count] + block.drop_path1(block.ls1(attended))
    return leading + block.drop_path2(block.ls2(block.mlp(block.norm2(leading))))


def _attended(attention: Attention, tokens: Tensor, count: int) -> Tensor:
    """Attend without forming keys or values, since q·(K t) = (Kᵀq)·t and Σ a (V t) = V (Σ a t).

    The keys' bias moves all scores alike, and so changes nothing.
    """
    heads = (attention.num_heads, attention.head_dim)
    to_query, to_key, to_value = attention.qkv.weight.unflatten(0, (3, *heads))
    bias = attention.qkv.bias
    query_bias, _, value_bias = (0, 0, 0) if bias is None else bias.unflatten(0, (3, *heads))
    # Batch, Leading token, Token, Head, Channel of a head, Width.
    queries = torch.einsum("blw,hcw->blhc", tokens[:, :count], to_query) + query_bias
    sought = torch.einsum("blhc,hcw->blhw", queries * attention.scale, to_key)
    shares = torch.einsum("blhw,btw->blht", sought, tokens).softmax(-1)
    mixed = torch.einsum("blht,btw->blhw", shares, tokens)
    values = torch.einsum("blhw,hcw->blhc", mixed, to_value) + value_bias
    return attention.proj_drop(attention.proj(attention.norm(values.flatten(2))))


def _is_standard(block: Any) -> bool:
    from timm.layers import Attention
    from timm.models.vision_transformer import Block

    return (
        type(block) is Block
        and type(block.attn) is Attention
        and block.attn.gate is None
        and type(block.attn.k_norm) is nn.Identity
        and not (block.training and block.attn.attn_drop.p)
    )
