"""Loading and saving transformers checkpoints."""

import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers.utils import logging

from rcod_data.errors import RcodError
from rcod_data.io.files import get_temporary_path
from rcod_data.train.models.detector import Detector
from rcod_data.train.models.detr import Detr, convert_timm_config, list_pretrained_classes
from rcod_data.train.models.grounding_dino import GroundingDino
from rcod_data.train.transforms import compute_max_size

_ADAPTER_FILE = "adapter.safetensors"
_MAX_MISSING_WEIGHT_FRACTION = 0.05
_MM_SHARING_KEYS = ("decoder_bbox_embed_share", "decoder_cls_embed_share")


def load_detector(
    model: str | Path, classes: Sequence[str], *, zero_shot: bool = False
) -> Detector:
    """Return a checkpoint on the CPU, frozen and in evaluation mode.

    Args:
        model: The hub name or directory of a Grounding DINO, MM Grounding DINO or DETR.
        classes: The class names to detect.
        zero_shot: Whether a DETR keeps its own classes in place of `classes`.

    Raises:
        RcodError: If the checkpoint cannot be loaded, or `classes` make no valid prompt.
    """
    try:
        with _silence_transformers():
            detector = _build_detector(str(model), classes, zero_shot)
        if (adapter_path := Path(model, _ADAPTER_FILE)).is_file():
            detector.add_adapter()
            detector.adapter.load_state_dict(load_file(adapter_path))
    except RcodError:
        raise
    except Exception as error:  # the hub client and the loaders share no narrower type
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise RcodError(
            f"{model}: the model cannot be loaded ({cause}). --model takes a Grounding DINO or "
            "DETR checkpoint: a name on huggingface.co, which needs a connection the first "
            "time, or a directory with config.json and the weights."
        ) from error
    return detector.eval().requires_grad_(False)


def _build_detector(model: str, classes: Sequence[str], zero_shot: bool) -> Detector:
    config, _ = transformers.PreTrainedConfig.get_config_dict(model)
    match config.get("model_type"):
        case "detr":
            config, key_mapping = convert_timm_config(config)
            detr_config = transformers.DetrConfig.from_dict(config)
            loader = transformers.DetrForObjectDetection
            network = _load_network(loader, model, config=detr_config, key_mapping=key_mapping)
            return Detr(network, list_pretrained_classes(network) if zero_shot else classes)
        case "grounding-dino":
            options = {}
        case "mm-grounding-dino":
            # The published configs omit these keys, and transformers would then tie their
            # independent heads.
            options = {key: config.get(key, False) for key in _MM_SHARING_KEYS}
        case None:
            raise ValueError("it has no config.json with a model_type")
        case model_type:
            raise ValueError(f"its model_type is {model_type}")
    if not config.get("two_stage", True):
        raise ValueError("only two-stage Grounding DINO is supported")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    if tokenizer.convert_tokens_to_ids(".") == tokenizer.unk_token_id:
        raise ValueError("its tokenizer files are missing")
    network = _load_network(transformers.AutoModelForZeroShotObjectDetection, model, **options)
    return GroundingDino(network, tokenizer, classes)


def _load_network(loader: Any, model: str, **options: Any) -> Any:
    """Call `from_pretrained`, and report the missing weights that it initializes randomly."""
    # With `use_kernels`, transformers would download and run hub kernels on a GPU.
    network, report = loader.from_pretrained(
        model, dtype=torch.float32, use_kernels=False, output_loading_info=True, **options
    )
    if missing_keys := sorted(report["missing_keys"]):
        message = f"{len(missing_keys)} of its weights are missing, such as {missing_keys[0]}"
        if len(missing_keys) > _MAX_MISSING_WEIGHT_FRACTION * len(network.state_dict()):
            raise ValueError(message)
        warnings.warn(f"{model}: {message}. They are initialized randomly.", stacklevel=1)
    return network


def save_detector(detector: Detector, directory: Path, image_size: int) -> None:
    """Write a checkpoint that transformers opens too. Each file is replaced atomically.

    Args:
        detector: The model to save.
        directory: The checkpoint directory.
        image_size: The short edge that the saved processor resizes images to.

    Raises:
        RcodError: If a file cannot be written.
    """
    staging_directory = get_temporary_path(directory)
    size = {"shortest_edge": image_size, "longest_edge": compute_max_size(image_size)}
    try:
        shutil.rmtree(staging_directory, ignore_errors=True)
        with _silence_transformers():
            detector.network.save_pretrained(staging_directory, save_original_format=False)
            detector.build_processor(size).save_pretrained(staging_directory)
        if detector.adapter:
            save_file(detector.adapter.state_dict(), staging_directory / _ADAPTER_FILE)
        directory.mkdir(exist_ok=True)
        paths = sorted(staging_directory.iterdir())
        for path in paths:
            shutil.copymode(staging_directory / "config.json", path)  # safetensors uses mode 600
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        for path in paths:
            path.replace(directory / path.name)
    except (OSError, SafetensorError) as error:
        raise RcodError(
            f"{directory}: cannot be written ({error}). Free some space, then add --resume."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _silence_transformers() -> Iterator[None]:
    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not os.isatty(2):
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
