"""Storage of crops between the decoding of their image and the rendering of their canvases."""

import threading
from collections import Counter
from collections.abc import Hashable
from typing import IO, NamedTuple

import numpy as np

from rcod_data.sfr.render import RgbImage

MAX_MEMORY_BYTES = 64_000_000


class _SpilledCrop(NamedTuple):
    offset: int
    height: int
    width: int


class CropCache:
    """A thread-safe, reference-counted cache that spills to disk above `MAX_MEMORY_BYTES`.

    Args:
        reference_counts: How often each key will be passed to `take`.
        spill_file: An empty temporary file.
    """

    def __init__(self, reference_counts: Counter[Hashable], spill_file: IO[bytes]) -> None:
        self._reference_counts = reference_counts
        self._spill_file = spill_file
        self._crops: dict[Hashable, RgbImage | _SpilledCrop] = {}
        self._memory_bytes = 0
        self._lock = threading.Lock()

    def put(self, key: Hashable, crop: RgbImage) -> None:
        """Store `crop` under `key`."""
        crop = crop if crop.base is None else crop.copy()  # a view would keep its image in memory
        with self._lock:
            if self._memory_bytes + crop.nbytes <= MAX_MEMORY_BYTES:
                self._memory_bytes += crop.nbytes
                self._crops[key] = crop
            else:
                self._crops[key] = _SpilledCrop(self._spill_file.seek(0, 2), *crop.shape[:2])
                self._spill_file.write(crop.data)

    def take(self, key: Hashable) -> RgbImage:
        """Return the crop of `key`, and evict it if this is its last reference."""
        with self._lock:
            self._reference_counts[key] -= 1
            is_last = self._reference_counts[key] == 0
            crop = self._crops.pop(key) if is_last else self._crops[key]
            if not isinstance(crop, _SpilledCrop):
                self._memory_bytes -= crop.nbytes if is_last else 0
                return crop
            self._spill_file.seek(crop.offset)
            data = self._spill_file.read(crop.height * crop.width * 3)
        return np.frombuffer(data, np.uint8).reshape(crop.height, crop.width, 3)
