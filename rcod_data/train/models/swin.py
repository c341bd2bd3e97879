"""The forward pass of transformers' Swin backbone, with MMDetection's stochastic depth."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.swin.modeling_swin import window_partition, window_reverse

from rcod_data.train.models.detector import BlockRunner, cast_for_autocast

_SWIN_BASE_EMBED_DIM = 128


def compute_drop_path_rates(config: Any) -> tuple[float, ...]:
    """Return each block's rate. It rises linearly to 0.2, or to 0.3 from Swin-B up."""
    max_rate = 0.3 if config.embed_dim >= _SWIN_BASE_EMBED_DIM else 0.2
    return tuple(torch.linspace(0, max_rate, sum(config.depths)).tolist())


def run_swin(
    backbone: Any, images: Tensor, drop_path_scales: Tensor | None, run_block: BlockRunner
) -> list[Tensor]:
    """Return the feature maps (B, C, H, W) of the output stages of a `SwinBackbone`.

    Args:
        backbone: The stock module.
        images: Normalized images (B, 3, H, W).
        drop_path_scales: The factors (B, blocks, 2) of the residual branches, in training.
        run_block: Calls each Swin block.
    """
    tokens, size = backbone.swin.embeddings(images)
    scales = iter(() if drop_path_scales is None else drop_path_scales.unbind(1))
    feature_maps = []
    for name, stage in zip(backbone.stage_names[1:], backbone.swin.encoder.layers, strict=True):
        features = tokens.unflatten(1, size)
        for layer in stage.blocks:
            features = run_block(_run_layer, layer, features, next(scales, None))
        if name in backbone.out_features:
            feature_maps.append(backbone.hidden_states_norms[name](features).permute(0, 3, 1, 2))
        if stage.downsample is not None:
            tokens = stage.downsample(features.flatten(1, 2), size).float()
            size = (size[0] + 1) // 2, (size[1] + 1) // 2
    return feature_maps


def _run_layer(layer: Any, features: Tensor, scales: Tensor | None) -> Tensor:
    """Run a `SwinLayer` on (B, H, W, C). The stock one applies no drop path to its MLP."""

    def add_branch(shortcut: Tensor, branch: Tensor, index: int) -> Tensor:
        if scales is None:
            return shortcut + branch
        return shortcut.addcmul(branch, scales[:, index, None, None, None])

    height, width, window_size = *features.shape[1:3], layer.window_size
    padded, _ = layer.maybe_pad(cast_for_autocast(layer.layernorm_before(features)), height, width)
    mask = layer.get_attn_mask(*padded.shape[1:3], padded.dtype, padded.device)
    windows = window_partition(layer.cyclic_shift(padded), window_size).flatten(1, 2)
    attended = window_reverse(layer.attention(windows, mask)[0], window_size, *padded.shape[1:3])
    attended = layer.cyclic_shift(attended, reverse=True)[:, :height, :width]
    features = add_branch(features, attended, 0)
    return add_branch(features, layer.mlp(layer.layernorm_after(features)), 1)
