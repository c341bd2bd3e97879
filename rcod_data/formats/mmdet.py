"""MMDetection 3 configs for the paper's four detectors. None needs a `_base_` file."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from rcod_data.errors import RcodError
from rcod_data.formats.wordpiece import count_bert_tokens

MAX_PROMPT_TOKENS = 256


class _DetectorConfig(NamedTuple):
    family: str  # names its template, and its directory among MMDetection's checkpoints
    checkpoint: str
    swin_width: int
    third_stage_depth: int
    window_size: int
    drop_path_rate: float


_DETECTORS = {
    "glip_t": _DetectorConfig("glip", "glip_tiny_mmdet-c24ce662", 96, 6, 7, 0.2),
    "glip_l": _DetectorConfig("glip", "glip_l_mmdet-abfe026b", 192, 18, 12, 0.4),
    "grounding_dino_t": _DetectorConfig(
        "grounding_dino", "groundingdino_swint_ogc_mmdet-822d7e9d", 96, 6, 7, 0.2
    ),
    "grounding_dino_b": _DetectorConfig(
        "grounding_dino", "groundingdino_swinb_cogcoor_mmdet-55949c9c", 128, 18, 12, 0.3
    ),
}


def sanitize_class_name(name: str) -> str:
    """Return `name` without "." and "?", at which the detectors split their prompt."""
    return " ".join(name.replace(".", " ").replace("?", " ").split()) or "object"


def count_prompt_tokens(classes: Sequence[str]) -> int:
    """Return the length of MMDetection's prompt, `[CLS] first . second . [SEP]`, for `classes`."""
    # MMDetection drops text in parentheses, and reads an underscore as a space.
    phrases = (re.sub(r"\(.*\)", "", name).replace("_", " ") for name in classes)
    return 2 + sum(count_bert_tokens(phrase) + 1 for phrase in phrases)


def encode_configs(classes: Sequence[str], splits: Mapping[str, str]) -> dict[str, bytes]:
    """Return the configs by file name. They belong in the directory of the COCO files.

    Args:
        classes: The sanitized class names, in the order of the COCO files.
        splits: The stem of the COCO file for "train", and for "val" and "test" if they exist.

    Raises:
        RcodError: If the prompt for `classes` exceeds `MAX_PROMPT_TOKENS`.
    """
    if (token_count := count_prompt_tokens(classes)) > MAX_PROMPT_TOKENS:
        raise RcodError(
            f"The {len(classes):,} class names make a prompt of {token_count:,} tokens, and "
            f"MMDetection's GLIP and Grounding DINO take {MAX_PROMPT_TOKENS}. Use fewer or shorter "
            "names, or export with --format coco for a detector with no prompt."
        )
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # mmengine expands double braces anywhere in a config's source, even inside strings.
    literals = [ascii(name).replace("{", "\\x7b") for name in classes]
    return {
        f"{name}.py": templates.get_template(f"{detector.family}.py.jinja")
        .render(name=name, detector=detector, classes=literals, splits=splits)
        .encode()
        for name, detector in _DETECTORS.items()
    }
