"""The length of a text in BERT's tokens, computed without transformers or a download."""

import json
import re
import string
import unicodedata
from functools import cache
from pathlib import Path

_MAX_WORD_LENGTH = 100  # a longer word is one unknown token
_CJK_IDEOGRAPH = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")


def count_bert_tokens(text: str) -> int:
    """Return the number of tokens that `bert-base-uncased` has for `text`, without special ones."""
    words = "".join(map(_normalize_character, unicodedata.normalize("NFD", text))).split()
    return sum(map(_count_word_pieces, words))


def _normalize_character(character: str) -> str:
    """Drop accents and control characters, and make punctuation and ideographs separate words."""
    category = unicodedata.category(character)
    if category in ("Mn", "Cc", "Cf", "Co") and character not in "\t\n\r":
        return ""
    is_word = (
        character in string.punctuation or category[0] == "P" or _CJK_IDEOGRAPH.match(character)
    )
    return f" {character} " if is_word else character.lower()


def _count_word_pieces(word: str) -> int:
    """Split `word` greedily into its longest known prefixes. An unknown word is one token."""
    if len(word) > _MAX_WORD_LENGTH:
        return 1
    vocabulary, start, count = _load_vocabulary(), 0, 0
    while start < len(word):
        marker, ends = "##" if start else "", range(len(word), start, -1)
        end = next((end for end in ends if marker + word[start:end] in vocabulary), None)
        if end is None:
            return 1
        start, count = end, count + 1
    return count


@cache
def _load_vocabulary() -> frozenset[str]:
    data = Path(__file__).with_name("bert_vocabulary.json").read_bytes()
    return frozenset(json.loads(data)["tokens"].split(" "))
