"""Runs part of a vision transformer whose head reads a class token."""

from typing import Any

from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional


def reads_class_token(body: nn.Module) -> bool:
    return (
        isinstance(body, VisionTransformer)
        and type(body).forward_features is VisionTransformer.forward_features
        and body.global_pool == "token"
        and body.cls_token is not None
        and body.attn_pool is None
    )


def embed(vit: VisionTransformer, images: Tensor) -> Tensor:
    return vit.norm_pre(vit.patch_drop(vit._pos_embed(vit.patch_embed(images))))


def class_tokens(vit: VisionTransformer, images: Tensor, depth: int) -> Tensor:
    """What the head would read if the network ended after `depth` blocks."""
    *earlier, last = list(vit.blocks)[:depth]
    tokens = embed(vit, images)
    for block in earlier:
        tokens = block(tokens)
    return vit.norm(_leading_outputs(last, tokens, vit.num_prefix_tokens))


def lower_half(vit: VisionTransformer) -> list[nn.Parameter]:
    """All but the upper half of the blocks and the head: embeddings, lower blocks, final norm."""
    upper = [*list(vit.blocks)[len(vit.blocks) // 2 :], vit.head, getattr(vit, "head_dist", None)]
    frozen = {weight for part in upper if part is not None for weight in part.parameters()}
    return [weight for weight in vit.parameters() if weight not in frozen]


def _leading_outputs(block: Block, tokens: Tensor, count: int) -> Tensor:
    """The block's output for its first `count` tokens. The others need only keys and values."""
    if not _is_standard(block):
        return block(tokens)[:, :count]
    attention = block.attn
    width, heads = attention.attn_dim, (attention.num_heads, attention.head_dim)
    normed = block.norm1(tokens)
    weights = attention.qkv.weight.split([width, 2 * width])
    has_bias = attention.qkv.bias is not None
    biases = attention.qkv.bias.split([width, 2 * width]) if has_bias else (None, None)
    query = functional.linear(normed[:, :count], weights[0], biases[0]).unflatten(2, heads)
    keys, values = (
        functional.linear(normed, weights[1], biases[1]).unflatten(2, (2, *heads)).unbind(2)
    )
    mixed = functional.scaled_dot_product_attention(
        attention.q_norm(query.transpose(1, 2)),
        attention.k_norm(keys.transpose(1, 2)),
        values.transpose(1, 2),
        dropout_p=attention.attn_drop.p if attention.training else 0.0,
    )
    attended = attention.proj_drop(attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2))))
    leading = tokens[:, :count] + block.drop_path1(block.ls1(attended))
    return leading + block.drop_path2(block.ls2(block.mlp(block.norm2(leading))))


def _is_standard(block: Any) -> bool:
    return type(block) is Block and type(block.attn) is Attention and block.attn.gate is None
