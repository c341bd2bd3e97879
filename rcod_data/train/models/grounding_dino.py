"""Grounding DINO: the stock modules, run for one fixed prompt.

The stock `forward` is unsuitable for training. It has no denoising queries, gives the encoder's
proposals no gradient, runs the text encoder for every image, rounds coordinates to bfloat16 under
autocast, and synchronizes with the GPU in every layer. The tests compare the outputs of the two.
"""

from collections.abc import Sequence
from math import isqrt, tau
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from rcod_data.train.models.attention import (
    apply_attention,
    apply_deformable_attention,
    apply_fusion_attention,
)
from rcod_data.train.models.deformable import FeaturePyramidLayout
from rcod_data.train.models.detector import (
    BlockRunner,
    Detector,
    ModelPart,
    cast_for_autocast,
    disable_autocast,
)
from rcod_data.train.models.noise import NoiseSampler, TrainingNoise
from rcod_data.train.models.prompt import build_prompt
from rcod_data.train.models.swin import compute_drop_path_rates, run_swin

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
_CLASS_COST_WEIGHT = 2


class GroundingDino(Detector):
    """A two-stage Grounding DINO or MM Grounding DINO. T is the prompt's token count."""

    PART_PREFIXES: ClassVar[dict[str, ModelPart]] = {
        "model.backbone.conv_encoder.model.swin.layernorm.": "unused",
        "model.backbone.": "backbone",
        "model.input_proj_vision.": "neck",
        "model.text_backbone.": "text",
    }
    token_ids: Tensor  # (1, T)
    position_ids: Tensor  # (1, T): each token's index in its phrase
    phrase_mask: Tensor  # (1, T, T): whether two tokens belong to one phrase
    class_tokens: Tensor  # (C + 1, T): ones on each class's tokens; the last row is background

    def __init__(self, network: Any, tokenizer: Any, classes: Sequence[str]) -> None:
        super().__init__(network, classes, network.model.input_proj_vision)
        config = network.config
        self.tokenizer = tokenizer
        # Each query needs a feature position, and the finest level has one per 8 pixels.
        self.min_size = max(96, 8 * (isqrt(config.num_queries) + 1))
        self._is_swin = config.backbone_config.model_type == "swin"
        rates = compute_drop_path_rates(config.backbone_config) if self._is_swin else ()
        self.noise_sampler = NoiseSampler(len(classes), rates)
        self.label_embedding = nn.Embedding(len(classes), config.d_model)  # of denoising queries
        self._frozen_text_features: Tensor | None = None
        # An eager BERT ignores a boolean mask, so the class names would attend to each other.
        network.model.text_backbone.set_attn_implementation("sdpa")
        if self._is_swin:
            network.model.backbone.conv_encoder.model.set_attn_implementation("sdpa")
        prompt = build_prompt(classes, tokenizer, config.max_text_len)
        indices = torch.arange(len(prompt.token_ids))
        starts, class_tokens = indices.clone(), torch.zeros(len(classes) + 1, len(indices))
        for class_index, span in enumerate(prompt.spans):
            starts[span.start : span.stop + 1] = span.start
            class_tokens[class_index, span.start : span.stop] = 1
        self.token_ids = nn.Buffer(torch.tensor([prompt.token_ids]), persistent=False)
        self.position_ids = nn.Buffer((indices - starts)[None], persistent=False)
        self.phrase_mask = nn.Buffer((starts[:, None] == starts)[None], persistent=False)
        self.class_tokens = nn.Buffer(class_tokens, persistent=False)

    def detect_objects(
        self, images: Tensor, valid: Tensor, noise: TrainingNoise | None, run_block: BlockRunner
    ) -> tuple[Tensor, ...]:
        model = self.network.model
        vision, positions, layout = self._encode_images(images, valid, noise, run_block)
        text = model.text_projection(self._encode_text()).float().expand(len(images), -1, -1)
        text_positions = _embed_sine(self.position_ids[..., None], text.shape[-1])
        phrase_mask = self.phrase_mask.expand(len(images), -1, -1)
        points = model.encoder.get_reference_points(
            layout.shapes, layout.valid_ratios, images.device
        )
        for layer in model.encoder.layers:
            vision, text = run_block(_run_fusion_layer, layer.fusion_layer, vision, text, layout)
            text = layer.text_enhancer_layer(text, phrase_mask, text_positions)[0]
            deformable = layer.deformable_layer
            vision = run_block(_run_self_attention, deformable, vision, positions, points, layout)
            vision = run_block(_run_feed_forward, deformable, vision)
        proposal_logits, proposal_boxes = self._select_proposals(vision, text, layout)
        logits, boxes = self._decode(
            proposal_boxes.detach(), vision, text, layout, noise, run_block
        )
        count = proposal_boxes.shape[1]
        outputs = (
            torch.cat([proposal_logits[None], logits[:, :, :count]]),
            torch.cat([proposal_boxes[None], boxes[:, :, :count]]),
        )
        return outputs if noise is None else (*outputs, logits[:, :, count:], boxes[:, :, count:])

    def _encode_text(self) -> Tensor:
        encoder = self.network.model.text_backbone

        def run_encoder() -> Tensor:
            output = encoder(self.token_ids, self.phrase_mask[None], position_ids=self.position_ids)
            features: Tensor = output.last_hidden_state
            return features

        if next(encoder.parameters()).requires_grad:
            return run_encoder()
        if self._frozen_text_features is None:
            encoder.eval()
            with disable_autocast(self.token_ids):
                self._frozen_text_features = run_encoder()
        return self._frozen_text_features

    def _encode_images(
        self, images: Tensor, valid: Tensor, noise: TrainingNoise | None, run_block: BlockRunner
    ) -> tuple[Tensor, Tensor, FeaturePyramidLayout]:
        """Return all levels as one sequence (B, N, D), its position embeddings and its layout."""
        model = self.network.model
        backbone = model.backbone.conv_encoder.model
        if self._is_swin:
            stages = run_swin(
                backbone, images, noise.drop_path_scales if noise else None, run_block
            )
        else:
            stages = run_block(lambda: backbone(images, return_dict=True).feature_maps)
        levels: list[Tensor] = []
        for index, neck in enumerate(model.input_proj_vision):
            source = stages[min(index, len(stages) - 1)] if index <= len(stages) else levels[-1]
            levels.append(neck(source))
        valid = valid[None].float()
        masks = [functional.interpolate(valid, level.shape[2:])[0].bool() for level in levels]
        positions = [
            model.backbone.position_embedding(level, mask) + embedding[:, None, None]
            for level, mask, embedding in zip(levels, masks, model.level_embed, strict=True)
        ]
        return _flatten_levels(levels), _flatten_levels(positions), FeaturePyramidLayout(masks)

    def _select_proposals(
        self, vision: Tensor, text: Tensor, layout: FeaturePyramidLayout
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and boxes of the feature positions with the highest logits."""
        model = self.network.model
        class_head = model.encoder_output_class_embed
        features, priors = model.generate_encoder_output_proposals(
            vision, layout.padding, layout.shapes
        )
        with torch.no_grad():
            max_logits = _compute_token_logits(class_head, features, text).amax(-1)
            indices = max_logits.topk(self.network.config.num_queries).indices[..., None]
        features, priors = (
            tensor.gather(1, indices.expand(-1, -1, tensor.shape[-1]))
            for tensor in (features, priors)
        )
        boxes = (model.encoder_output_bbox_embed(features) + priors).sigmoid()
        return _compute_token_logits(class_head, features, text), boxes

    def _decode(
        self,
        boxes: Tensor,
        vision: Tensor,
        text: Tensor,
        layout: FeaturePyramidLayout,
        noise: TrainingNoise | None,
        run_block: BlockRunner,
    ) -> tuple[Tensor, Tensor]:
        """Return each layer's logits and boxes: matching queries first, then denoising ones."""
        network, decoder = self.network, self.network.model.decoder
        queries = network.model.query_position_embeddings.weight.expand(len(boxes), -1, -1)
        denoising_mask = None
        if noise is not None:
            same_group = noise.groups[:, None, :, None] == noise.groups[:, None, None]
            denoising_mask = functional.pad(same_group, (boxes.shape[1], 0), value=True)
            queries = torch.cat([queries, self.label_embedding(noise.labels)], 1)
            boxes = torch.cat([boxes, noise.boxes], 1)
        memory = cast_for_autocast(vision), cast_for_autocast(text), layout
        valid_ratios = layout.valid_ratios.repeat(1, 1, 2)[:, None]
        layer_logits, layer_boxes = [], []
        for index, layer in enumerate(decoder.layers):
            references = boxes.detach()[:, :, None] * valid_ratios
            x, y, size = references[:, :, 0].split([1, 1, 2], -1)
            positions = _embed_sine(torch.cat([y, x, size], -1), queries.shape[-1] // 2)
            positions = decoder.reference_points_head(positions)
            queries = run_block(
                _run_decoder_layer, layer, queries, positions, references, denoising_mask, *memory
            )
            # DINO's "look forward twice": a layer's box loss also reaches the previous refinement.
            features, box_logits = decoder.layer_norm(queries), boxes.logit(1e-5)
            layer_logits.append(_compute_token_logits(network.class_embed[index], features, text))
            layer_boxes.append((network.bbox_embed[index](features) + box_logits).sigmoid())
            if index + 1 < len(decoder.layers):
                boxes = (decoder.bbox_embed[index](queries) + box_logits.detach()).sigmoid()
        return torch.stack(layer_logits), torch.stack(layer_boxes)

    def compute_class_scores(self, logits: Tensor) -> Tensor:
        tokens = self.class_tokens[:-1]
        return logits.sigmoid() @ (tokens.T / tokens.sum(1))

    def compute_class_costs(self, logits: Tensor) -> Tensor:
        """Return MMDetection's `BinaryFocalLossCost`: the focal loss summed over all tokens."""
        negative = (1 - _FOCAL_ALPHA) * _compute_focal_term(logits)
        positive = _FOCAL_ALPHA * _compute_focal_term(-logits)
        costs = (positive - negative) @ self.class_tokens[:-1].T + negative.sum(-1, keepdim=True)
        return _CLASS_COST_WEIGHT * costs

    def compute_class_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        signs = (1 - 2 * self.class_tokens)[labels]
        alphas = torch.where(signs < 0, _FOCAL_ALPHA, 1 - _FOCAL_ALPHA)
        return (alphas * _compute_focal_term(signs * logits)).sum(-1)

    def get_stock_inputs(self) -> dict[str, Tensor]:
        return {"input_ids": self.token_ids}

    def build_processor(self, size: dict[str, int]) -> Any:
        image_processor = transformers.GroundingDinoImageProcessorPil(size=size)
        return transformers.GroundingDinoProcessor(image_processor, self.tokenizer)


def _run_fusion_layer(
    layer: Any, vision: Tensor, text: Tensor, layout: FeaturePyramidLayout
) -> tuple[Tensor, Tensor]:
    vision, text = layer.layer_norm_vision(vision), layer.layer_norm_text(text)
    vision_update, text_update = apply_fusion_attention(layer.attn, vision, text, layout.padding)
    return vision.addcmul(vision_update, layer.vision_param), text + layer.text_param * text_update


def _run_self_attention(
    layer: Any, vision: Tensor, positions: Tensor, points: Tensor, layout: FeaturePyramidLayout
) -> Tensor:
    update = apply_deformable_attention(layer.self_attn, vision + positions, vision, points, layout)
    output: Tensor = layer.self_attn_layer_norm(vision + update)
    return output


def _run_decoder_layer(
    layer: Any,
    queries: Tensor,
    positions: Tensor,
    references: Tensor,
    denoising_mask: Tensor | None,
    vision: Tensor,
    text: Tensor,
    layout: FeaturePyramidLayout,
) -> Tensor:
    keys = cast_for_autocast(queries + positions)
    update = apply_attention(layer.self_attn, keys, keys, queries, denoising_mask)
    queries = layer.self_attn_layer_norm(queries + update)
    update = apply_attention(layer.encoder_attn_text, queries + positions, text, text)
    queries = layer.encoder_attn_text_layer_norm(queries + update)
    update = apply_deformable_attention(
        layer.encoder_attn, queries + positions, vision, references, layout
    )
    return _run_feed_forward(layer, layer.encoder_attn_layer_norm(queries + update))


def _run_feed_forward(layer: Any, features: Tensor) -> Tensor:
    # On a matrix the linear layer's output is not a view, so autograd allows a cheap in-place ReLU.
    hidden = layer.fc1(features.flatten(0, 1))
    is_relu = isinstance(layer.activation_fn, nn.ReLU)
    update = layer.fc2(hidden.relu_() if is_relu else layer.activation_fn(hidden))
    output: Tensor = layer.final_layer_norm(features + update.view_as(features))
    return output


def _compute_token_logits(head: Any, features: Tensor, text: Tensor) -> Tensor:
    """Return region-text logits (B, Q, T), without the -inf that `head` pads them with."""
    token_mask = torch.ones_like(text[..., 0], dtype=torch.bool)
    with disable_autocast(text):
        logits: Tensor = head(features.float(), text.float(), token_mask)
    return logits[..., : text.shape[1]]


def _compute_focal_term(logits: Tensor) -> Tensor:
    """Return the unweighted focal loss of `logits` for the target 0."""
    return logits.sigmoid() ** _FOCAL_GAMMA * functional.softplus(logits)


def _embed_sine(coordinates: Tensor, channel_count: int) -> Tensor:
    """Map (..., n) to (..., n × channel_count), with sines and cosines interleaved."""
    exponents = torch.arange(0, channel_count, 2, device=coordinates.device) / channel_count
    angles = coordinates[..., None] * tau / 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)


def _flatten_levels(levels: Sequence[Tensor]) -> Tensor:
    return torch.cat([level.flatten(2).mT for level in levels], 1).float()
