"""Normalization of file names, image keys and class names."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return `name` stripped, case-folded and in NFKC, for comparison across file systems."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def normalize_whitespace(text: str) -> str:
    """Return `text` in NFC with each run of whitespace replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def get_stem(key: str) -> str:
    """Return the last component of an image `key`, such as "a" for "train/crabs/a"."""
    return key.rpartition("/")[2]


def to_posix_path(path: str) -> str:
    """Return `path` with Windows separators replaced by forward slashes."""
    return path.replace("\\", "/")
