"""The content digest, by which byte-identical files are recognised."""

import os

from xxhash import xxh3_128_hexdigest


def compute_content_digest(data: bytes) -> str:
    """Return the 128-bit XXH3 of `data`, in hexadecimal. Datasets and runs store this digest."""
    return xxh3_128_hexdigest(data)


def compute_file_digest(path: str | os.PathLike[str]) -> str:
    """Return the content digest of the file at `path`.

    Raises:
        OSError: If the file is unreadable.
    """
    with open(path, "rb", buffering=0) as file:
        return compute_content_digest(file.readall())
