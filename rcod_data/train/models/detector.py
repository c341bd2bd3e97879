"""The interface of a model family for training and inference."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rcod_data.io.images import IMAGENET_MEAN, IMAGENET_STD
from rcod_data.train.models.noise import NoiseSampler, TrainingNoise

ModelPart = Literal["backbone", "neck", "text", "head", "unused"]
BlockRunner = Callable[..., Any]
"""`run_block(function, *arguments)` calls a block of layers, and may checkpoint its activations."""


class Detector(nn.Module, ABC):
    """A transformers network, bound to a list of classes.

    Shapes use S for the stages that have a loss (the last one predicts), B for images, Q for
    queries, C for classes and K for logits: one per prompt token, or C + 1.

    `forward` never synchronizes with the GPU.
    """

    PART_PREFIXES: ClassVar[dict[str, ModelPart]]
    mean: Tensor
    std: Tensor
    min_size = 1  # smaller images must be padded to this width and height
    noise_sampler: NoiseSampler | None = None

    def __init__(self, network: Any, classes: Sequence[str], necks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network: Any = network
        self.classes = tuple(classes)
        self.adapter = nn.ModuleList()
        self._necks = tuple(necks)
        # Autocast upcasts these layers only on CUDA. The CPU would accumulate their parameter
        # gradients in bfloat16, where rounding error dominates the sum.
        for module in network.modules():
            if isinstance(module, nn.LayerNorm | nn.GroupNorm):
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        self.mean = nn.Buffer(255 * torch.tensor(IMAGENET_MEAN), persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(IMAGENET_STD), persistent=False)

    def forward(
        self,
        pixels: Tensor,
        sizes: Tensor,
        noise: TrainingNoise | None = None,
        run_block: BlockRunner = operator.call,
    ) -> tuple[Tensor, ...]:
        """Run the network on a batch of padded images.

        Args:
            pixels: The uint8 images (B, H, W, 3).
            sizes: The width and height (B, 2) of each image without its bottom and right padding.
            noise: A sample of `noise_sampler`, in training.
            run_block: Calls each block that can be checkpointed.

        Returns:
            Logits (S, B, Q, K) and normalized cxcywh boxes (S, B, Q, 4). With `noise`, the logits
            and boxes of the denoising queries follow.
        """
        rows, columns = (torch.arange(size, device=pixels.device) for size in pixels.shape[1:3])
        valid = (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])
        images = (pixels - self.mean) / self.std * valid[..., None]
        return self.detect_objects(images.permute(0, 3, 1, 2), valid, noise, run_block)

    @abstractmethod
    def detect_objects(
        self, images: Tensor, valid: Tensor, noise: TrainingNoise | None, run_block: BlockRunner
    ) -> tuple[Tensor, ...]:
        """Implement `forward` for normalized images (B, 3, H, W) and their pixel mask (B, H, W)."""

    @abstractmethod
    def compute_class_scores(self, logits: Tensor) -> Tensor:
        """Return the scores (..., C), from 0 to 1, of `logits` (..., K)."""

    @abstractmethod
    def compute_class_costs(self, logits: Tensor) -> Tensor:
        """Return the weighted matching cost (..., C) of `logits` (..., K) for each class."""

    @abstractmethod
    def compute_class_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each query's loss (S, B, Q) for `labels` (S, B, Q), in which C is background."""

    @abstractmethod
    def build_processor(self, size: dict[str, int]) -> Any:
        """Return the transformers processor of the network, which resizes images to `size`."""

    def init_classifier(self, inputs: Iterable[tuple[Tensor, Tensor]], box_counts: Tensor) -> None:
        """Initialize the outputs of classes that the checkpoint lacks.

        Args:
            inputs: The `pixels` and `sizes` of some training images.
            box_counts: The number of training boxes of each class.
        """

    def get_stock_inputs(self) -> dict[str, Tensor]:
        """Return the arguments that `network.forward` needs besides `pixel_values`."""
        return {}

    def get_model_part(self, parameter_name: str) -> ModelPart:
        """Return the part of the model that contains the parameter `parameter_name`."""
        name = parameter_name.removeprefix("network.")
        parts = (part for prefix, part in self.PART_PREFIXES.items() if name.startswith(prefix))
        return next(parts, "head")

    def add_adapter(self) -> None:
        """Add two residual convolutions, initially the identity, after each level of the neck."""
        for neck in self._necks:
            adapter = _Adapter(self.network.config.d_model)
            self.adapter.append(adapter)
            neck.register_forward_hook(adapter.adapt_output)


class _Adapter(nn.Sequential):
    def __init__(self, channel_count: int) -> None:
        first, last = (nn.Conv2d(channel_count, channel_count, 3, padding=1) for _ in range(2))
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        super().__init__(first, nn.ReLU(), last)

    def adapt_output(self, _neck: nn.Module, _inputs: object, features: Tensor) -> Tensor:
        adapted: Tensor = features + self(features)
        return adapted


def cast_for_autocast(tensor: Tensor) -> Tensor:
    """Return `tensor` in the autocast dtype, so that its consumers share one cast."""
    device_type = tensor.device.type
    is_enabled = torch.is_autocast_enabled(device_type)
    return tensor.to(torch.get_autocast_dtype(device_type)) if is_enabled else tensor


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of `tensor`."""
    return torch.autocast(tensor.device.type, enabled=False)
