"""A cache of features and matches, with one checksummed MessagePack file per entry.

The cache is only an optimization. An entry that is missing, corrupt or unwritable is no error.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from rcod_data.errors import RcodError
from rcod_data.io.files import write_file
from rcod_data.io.reading import read_bytes

CACHE_DIRECTORY = ".cache"
"""The name of the cache directory in a dataset that rcod manages."""

_SUBDIRECTORY = "duplicates-1"  # the number changes whenever the features or thresholds do
_CHECKSUM_SIZE = 4
_MAX_ENTRY_MB = 100


def read_cache_entry[Record](
    cache_directory: Path | None, key: str, record_type: type[Record]
) -> Record | None:
    """Return the entry `key` as a `record_type`, or None if there is no valid one."""
    if cache_directory is not None:
        with suppress(RcodError, msgspec.DecodeError):
            data = read_bytes(cache_directory / _SUBDIRECTORY / key, limit_mb=_MAX_ENTRY_MB)
            checksum, payload = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
            if checksum == _compute_checksum(key, payload):
                return msgspec.msgpack.decode(payload, type=record_type)
    return None


def write_cache_entry(cache_directory: Path | None, key: str, record: object) -> None:
    """Store `record` as the entry `key`, unless `cache_directory` is None or unwritable."""
    if cache_directory is not None:
        payload = msgspec.msgpack.encode(record)
        data = _compute_checksum(key, payload) + payload
        with suppress(RcodError, OSError):
            write_file(cache_directory / _SUBDIRECTORY / key, data, durable=False)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return zlib.crc32(key.encode() + payload).to_bytes(_CHECKSUM_SIZE)
