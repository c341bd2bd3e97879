"""DETR with a loss on every decoder layer, a classifier for new classes, and no need for timm."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from rcod_data.class_matching import match_classes
from rcod_data.train.models.detector import BlockRunner, Detector, ModelPart, disable_autocast
from rcod_data.train.models.noise import TrainingNoise

_BACKGROUND_WEIGHT = 0.1
_CHANNEL_BLOCK_SIZE = 16  # of oneDNN with AVX-512
_RIDGE_PENALTY = 1e-3
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3], "resnet152": [3, 8, 36, 3]}


class Detr(Detector):
    """A DETR. It has its own forward pass because the stock `auxiliary_loss` changes the input of
    the pretrained decoder layers, and the stock encoder synchronizes with the GPU."""

    PART_PREFIXES: ClassVar[dict[str, ModelPart]] = {
        "model.backbone.": "backbone",
        "model.input_projection.": "neck",
    }

    def __init__(self, network: Any, classes: Sequence[str]) -> None:
        super().__init__(network, classes, [network.model.input_projection])
        self._pretrained_rows = _get_rows(network.class_labels_classifier)
        self._new_class_indices = _replace_classifier(network, classes)
        self._is_resnet = network.config.backbone_config.model_type == "resnet"
        backbone = network.model.backbone.to(memory_format=torch.channels_last)
        if network.config.dilation and self._is_resnet:
            _dilate_stage(backbone.model.encoder.stages[-1].layers)
        for module in backbone.modules():
            if type(module).__name__ in ("ResNetConvLayer", "ResNetShortCut"):
                module.forward = partial(_run_folded_convolution, module)

    def detect_objects(
        self, images: Tensor, valid: Tensor, noise: TrainingNoise | None, run_block: BlockRunner
    ) -> tuple[Tensor, ...]:
        network, model = self.network, self.network.model
        if self._is_resnet:
            resnet = model.backbone.model
            features = run_block(resnet.embedder, images)
            for stage in resnet.encoder.stages:
                for layer in stage.layers:
                    features = run_block(layer, features)
        else:
            features = run_block(model.backbone, images, valid)[-1][0]
        valid = functional.interpolate(valid[None].float(), features.shape[2:])[0].bool()
        mask = torch.where(valid, 0, -torch.inf).flatten(1)[:, None, None]
        positions = model.position_embedding(features.shape, images.device, images.dtype, valid)
        positions = positions.flatten(2).mT
        memory = model.input_projection(features).flatten(2).mT
        memory = functional.dropout(memory, model.encoder.dropout, self.training)
        for layer in model.encoder.layers:
            memory = run_block(_run_encoder_layer, layer, memory, mask, positions)
        query_positions = model.query_position_embeddings.weight.repeat(len(images), 1, 1)
        queries, layer_outputs = torch.zeros_like(query_positions), []
        for layer in model.decoder.layers:
            queries = run_block(layer, queries, None, positions, query_positions, memory, mask)
            layer_outputs.append(queries)
        with disable_autocast(images):
            features = model.decoder.layernorm(torch.stack(layer_outputs))
            boxes = network.bbox_predictor(features).sigmoid()
            return network.class_labels_classifier(features), boxes

    @torch.no_grad()
    def init_classifier(self, inputs: Iterable[tuple[Tensor, Tensor]], box_counts: Tensor) -> None:
        """Initialize new classes from the pretrained objectness logit and the class frequencies.

        The objectness row is a ridge regression on the log-sum-exp of the pretrained logits. A
        random row, or the mean row, scores too far below "no object" for a short run to recover.
        """
        if not (indices := self._new_class_indices):
            return
        classifier, captured = self.network.class_labels_classifier, []
        with classifier.register_forward_pre_hook(lambda _, args: captured.append(args[0])):
            for pixels, sizes in inputs:
                self(pixels, sizes)
        features = functional.pad(torch.cat(captured).flatten(0, -2), (0, 1), value=1).double()
        rows = self._pretrained_rows[:-1].double()
        residuals = (features @ rows.T).logsumexp(-1) - features @ rows.mean(0)
        gram = features.T @ features + _RIDGE_PENALTY * len(features) * torch.eye(features.shape[1])
        row = (rows.mean(0) + torch.linalg.solve(gram, features.T @ residuals)).float()
        frequencies = box_counts[indices] + 1 / len(self.classes)
        classifier.weight[indices] = row[:-1]
        classifier.bias[indices] = row[-1] + (frequencies / frequencies.sum()).log()

    def compute_class_scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)[..., :-1]

    def compute_class_costs(self, logits: Tensor) -> Tensor:
        return -self.compute_class_scores(logits)

    def compute_class_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Scale the losses to sum to DETR's weighted mean times the box count, in each image."""
        is_matched = labels < len(self.classes)
        weights = torch.where(is_matched, 1, _BACKGROUND_WEIGHT)
        scales = is_matched.sum(-1, keepdim=True).clamp(min=1) / weights.sum(-1, keepdim=True)
        losses = functional.cross_entropy(logits.flatten(0, 2), labels.flatten(), reduction="none")
        return losses.view_as(weights) * weights * scales

    def build_processor(self, size: dict[str, int]) -> Any:
        return transformers.DetrImageProcessorPil(size=size)


def _run_encoder_layer(layer: Any, features: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
    update = layer.self_attn(features, mask, positions)[0]
    update = functional.dropout(update, layer.dropout, layer.training)
    features = layer.self_attn_layer_norm(features + update)
    output: Tensor = layer.final_layer_norm(features + layer.mlp(features))
    return output


def _run_folded_convolution(layer: Any, features: Tensor) -> Tensor:
    """Run a ResNet convolution with its frozen batch norm folded into the weights."""
    convolution, norm = layer.convolution, layer.normalization
    scale = norm.weight * (norm.running_var + 1e-5).rsqrt()
    weight = convolution.weight * scale[:, None, None, None]
    bias, stride = norm.bias - norm.running_mean * scale, convolution.stride
    # On a CPU, the backward pass of a strided 1×1 convolution with such a channel count corrupts
    # memory in channels-last (oneDNN #6035).
    if convolution.kernel_size == (1, 1) and convolution.in_channels % _CHANNEL_BLOCK_SIZE:
        features, stride = features[..., :: stride[0], :: stride[1]], 1
    features = functional.conv2d(
        features, weight, bias, stride, convolution.padding, convolution.dilation
    )
    activation = getattr(layer, "activation", None)
    if isinstance(activation, nn.ReLU):
        return features.relu_()
    return activation(features) if activation else features


def _get_rows(classifier: Any) -> Tensor:
    """Return the weights of each output, followed by its bias."""
    return torch.cat([classifier.weight, classifier.bias[:, None]], 1).detach()


def list_pretrained_classes(network: Any) -> list[str]:
    """Return the class name of each output of a `DetrForObjectDetection`, except "no object"."""
    return [network.config.id2label[index] for index in range(network.config.num_labels)]


def _replace_classifier(network: Any, classes: Sequence[str]) -> list[int]:
    """Keep the rows of "no object" and of matching classes. Return the other classes' indices."""
    config, classifier = network.config, network.class_labels_classifier
    pretrained_classes = list_pretrained_classes(network)
    if pretrained_classes == list(classes):
        return []
    old_rows = _get_rows(classifier)
    matches = match_classes(classes, pretrained_classes)
    known_rows = {name: old_rows[pretrained_classes.index(matches[name])] for name in matches}
    mean_row = old_rows[:-1].mean(0)
    rows = torch.stack([*(known_rows.get(name, mean_row) for name in classes), old_rows[-1]])
    classifier.weight = nn.Parameter(rows[:, :-1].clone())
    classifier.bias = nn.Parameter(rows[:, -1].clone())
    classifier.out_features = len(rows)
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: index for index, name in enumerate(classes)}
    return [index for index, name in enumerate(classes) if name not in matches]


def _dilate_stage(blocks: Any) -> None:
    """Replace a stage's stride by dilation, for DC5, which transformers' ResNet lacks."""
    blocks[0].shortcut.convolution.stride = blocks[0].layer[1].convolution.stride = (1, 1)
    for block in blocks[1:]:
        block.layer[1].convolution.dilation = block.layer[1].convolution.padding = (2, 2)


def convert_timm_config(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str] | None]:
    """Return `config` with transformers' ResNet in place of timm's, and the key mapping for it.

    The mapping is None if `config` names no timm ResNet.
    """
    config = {**config, "auxiliary_loss": False}
    backbone = config.get("backbone_config") or {"backbone": config.get("backbone") or "resnet50"}
    if (depths := _RESNET_DEPTHS.get(backbone.get("backbone") or "")) is None:
        return config, None
    for key in ("backbone", "backbone_kwargs", "use_timm_backbone", "use_pretrained_backbone"):
        config.pop(key, None)
    mapping = {}
    for timm_name, name, shortcut_index in (("conv", "convolution", 0), ("bn", "normalization", 1)):
        mapping[rf"\.model\.{timm_name}1\."] = f".model.embedder.embedder.{name}."
        for stage, depth in enumerate(depths):
            old, new = rf"\.model\.layer{stage + 1}", f".model.encoder.stages.{stage}.layers"
            mapping[rf"{old}\.0\.downsample\.{shortcut_index}\."] = f"{new}.0.shortcut.{name}."
            for block in range(depth):
                for index in range(3):
                    pattern = rf"{old}\.{block}\.{timm_name}{index + 1}\."
                    mapping[pattern] = f"{new}.{block}.layer.{index}.{name}."
    resnet_config = {"model_type": "resnet", "depths": depths, "out_features": ["stage4"]}
    return {**config, "backbone_config": resnet_config}, mapping
