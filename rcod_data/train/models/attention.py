"""Grounding DINO's attention layers, with the stock modules' weights and results in less time.

Shapes use B for images, N for feature positions, Q for queries, T for tokens, H for heads,
L for levels and D for channels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rcod_data.train.models.deformable import (
    FeaturePyramidLayout,
    sample_with_embedding_bag,
    sample_with_grid_sample,
)
from rcod_data.train.models.detector import cast_for_autocast

_TOKEN_ALIGNMENT = 4  # with 4 heads, rows of scores are aligned for tensor cores
_MASKED_SCORE = -1e4


def apply_deformable_attention(
    module: Any, queries: Tensor, memory: Tensor, references: Tensor, layout: FeaturePyramidLayout
) -> Tensor:
    """Return what `queries` (B, Q, D) sample from `memory` (B, N, D) with the weights of `module`.

    `references` are points (B, Q, L, 2) or cxcywh boxes (B, Q, L, 4), normalized to each level.
    """
    point_shape = module.n_heads, module.n_levels, module.n_points
    queries = cast_for_autocast(queries)
    values = module.value_proj(memory) * ~layout.padding[..., None]
    offsets = module.sampling_offsets(queries).unflatten(-1, (*point_shape, 2))
    weights = module.attention_weights(queries).unflatten(-1, (module.n_heads, -1))
    weights = weights.softmax(-1, dtype=torch.float32).unflatten(-1, point_shape[1:])
    centers = references[..., :2] * layout.sizes - 0.5
    if references.shape[-1] == 4:
        scales = references[..., 2:] * layout.sizes / (2 * module.n_points)
    else:
        scales = torch.ones_like(centers)
    anchors = torch.cat([centers, scales], -1)
    values = values.unflatten(-1, (module.n_heads, -1))
    sample = sample_with_embedding_bag if values.is_cpu else sample_with_grid_sample
    sampled = sample(values, anchors, offsets, weights, layout)
    output: Tensor = module.output_proj(sampled.flatten(2))
    return output


def apply_fusion_attention(
    module: Any, vision: Tensor, text: Tensor, padding: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the updates of `vision` (B, N, D) and `text` (B, T, D) by their cross-attention.

    N is about 100 times T, so the three projections of the image features are multiplied into
    the text features and never applied to all N positions. `padding` (B, N) masks positions.
    """

    def split_heads(tensor: Tensor, dim: int) -> Tensor:
        return torch.unflatten(tensor, dim, (module.num_heads, -1))

    token_count, token_padding = text.shape[1], -text.shape[1] % _TOKEN_ALIGNMENT
    vision = cast_for_autocast(vision)
    text = functional.pad(cast_for_autocast(text), (0, 0, 0, token_padding))
    keys = split_heads(module.text_proj(text), 2) * module.scale
    bias = torch.einsum("bthe,he->bht", keys, split_heads(module.vision_proj.bias, 0))
    bias = functional.pad(bias[..., :token_count], (0, token_padding), value=_MASKED_SCORE)
    keys = torch.einsum("bthe,hed->bhtd", keys, split_heads(module.vision_proj.weight, 0))
    scores = torch.baddbmm(bias.flatten(1)[:, None], vision, keys.flatten(1, 2).mT)  # (B, N, H T)

    values = split_heads(module.values_text_proj(text), 2)
    values = torch.einsum("bthe,dhe->bhtd", values, split_heads(module.out_vision_proj.weight, 1))
    # An explicit dtype keeps autocast from storing these, the largest tensors, in float32.
    token_weights = split_heads(scores, 2).softmax(-1, dtype=scores.dtype).flatten(2)
    vision_update = torch.baddbmm(module.out_vision_proj.bias, token_weights, values.flatten(1, 2))

    # The softmax over positions is normalized after the product, where the tensor is small.
    exponentials = scores + torch.where(padding, -torch.inf, 0).to(scores.dtype)[..., None]
    exponentials = exponentials.sub_(exponentials.detach().amax(1, keepdim=True)).exp_()
    pooled = exponentials.mT @ vision / exponentials.sum(1, dtype=scores.dtype)[..., None]
    projection = module.values_vision_proj
    pooled = split_heads(pooled, 1)[:, :, :token_count]
    pooled = torch.einsum("bhtd,hed->bthe", pooled, split_heads(projection.weight, 0))
    return vision_update, module.out_text_proj(pooled.flatten(2) + projection.bias)


def apply_attention(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, denoising_mask: Tensor | None = None
) -> Tensor:
    """Return multi-head attention with the weights of `module`.

    With `denoising_mask` (B, 1, M, Q), the last M queries attend where it is true, and the other
    queries attend only to each other.
    """
    query, key, value = (
        tensor.unflatten(-1, (module.num_attention_heads, -1)).transpose(1, 2)
        for tensor in (module.query(queries), module.key(keys), module.value(values))
    )
    if denoising_mask is None:
        parts = [functional.scaled_dot_product_attention(query, key, value)]
    else:
        end = -denoising_mask.shape[2]
        parts = [
            functional.scaled_dot_product_attention(*(t[:, :, :end] for t in (query, key, value))),
            functional.scaled_dot_product_attention(query[:, :, end:], key, value, denoising_mask),
        ]
    attended = torch.cat([part.transpose(1, 2) for part in parts], 1)
    output: Tensor = module.out_proj(attended.flatten(2))
    return output
