"""The Grounding DINO prompt for a list of class names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rcod_data.errors import RcodError

_SPELLING_CORRECTIONS = {"reccoon": "raccoon"}  # a class name of COD10K


@dataclass(frozen=True, slots=True)
class Prompt:
    """The tokens of `[CLS] first class . second class . [SEP]`."""

    token_ids: list[int]
    spans: list[range]  # each class's token indices, without its full stop


def class_name_to_phrase(name: str) -> str:
    """Return `StickInsect` as "stick insect", without the phrase delimiters "." and "?"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[._?]", " ", name)
    return " ".join(_SPELLING_CORRECTIONS.get(word, word) for word in spaced.lower().split())


def build_prompt(classes: Sequence[str], tokenizer: Any, max_token_count: int) -> Prompt:
    """Return the prompt that lists `classes`.

    Raises:
        RcodError: If a name has only unknown tokens, two names have the same tokens, or the
            prompt is longer than `max_token_count`.
    """
    token_ids, spans = [tokenizer.cls_token_id], []
    names_by_tokens: dict[tuple[int, ...], str] = {}
    for name in classes:
        tokens = tuple(tokenizer.encode(class_name_to_phrase(name), add_special_tokens=False))
        if set(tokens) <= {tokenizer.unk_token_id}:
            raise RcodError(
                f"Grounding DINO cannot read the class name {name!r}: its tokenizer knows none of "
                "the characters. Rename the class in English words."
            )
        if tokens in names_by_tokens:
            raise RcodError(
                f"The classes {names_by_tokens[tokens]!r} and {name!r} have the same tokens in "
                "Grounding DINO's prompt. Rename one of them."
            )
        names_by_tokens[tokens] = name
        spans.append(range(len(token_ids), len(token_ids) + len(tokens)))
        token_ids += [*tokens, tokenizer.convert_tokens_to_ids(".")]
    token_ids.append(tokenizer.sep_token_id)
    if len(token_ids) > max_token_count:
        raise RcodError(
            f"The {len(classes):,} class names make a prompt of {len(token_ids):,} tokens, and "
            f"this Grounding DINO takes {max_token_count}. Use fewer or shorter names, or a model "
            "without a prompt: --model facebook/detr-resnet-50"
        )
    return Prompt(token_ids, spans)
