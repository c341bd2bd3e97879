"""Detections, as records and as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import isfinite
from operator import attrgetter
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rcod_data.formats.coco import ImageId

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Detection(Struct, frozen=True, kw_only=True, gc=False):
    """One record of a COCO results file."""

    image_id: ImageId
    category_id: int
    bbox: tuple[float, float, float, float]  # x, y, width, height in the EXIF-transposed image
    score: float

    def __post_init__(self) -> None:
        if not isfinite(sum(self.bbox) + self.score):
            raise ValueError("bbox and score must be finite numbers")


@dataclass(frozen=True, slots=True)
class DetectionTable:
    """N detections as columns."""

    image_indices: IntArray  # (N,), into a list of images that the owner of the table has
    category_ids: IntArray  # (N,)
    boxes: FloatArray  # (N, 4): x, y, width, height
    scores: FloatArray  # (N,)

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def from_records(
        cls,
        records: Sequence[Any],
        image_indices: Mapping[Any, int],
        image_fields: Sequence[str] = ("image_id",),
    ) -> Self:
        """Return the table of `records`, which have the attributes of a `Detection`.

        Args:
            records: The detections.
            image_indices: The index of each image, by its value of `image_fields`.
            image_fields: The attributes that identify a record's image.
        """
        image_keys = map(attrgetter(*image_fields), records)
        return cls(
            np.fromiter(map(image_indices.__getitem__, image_keys), np.int64, len(records)),
            gather_column(records, "category_id", np.int64),
            gather_boxes(records),
            gather_column(records, "score", np.float64),
        )

    @classmethod
    def from_tables(cls, tables: Sequence[Self]) -> Self:
        """Return the concatenation of one or more `tables`."""
        return cls(*(np.concatenate([getattr(t, name) for t in tables]) for name in cls.__slots__))

    def to_records(self, image_ids: Sequence[ImageId]) -> list[Detection]:
        """Return the rows as records. `image_ids` has the id for each image index."""
        columns = (getattr(self, name).tolist() for name in self.__slots__)
        return [
            Detection(image_id=image_ids[index], category_id=id, bbox=tuple(box), score=score)
            for index, id, box, score in zip(*columns, strict=True)
        ]

    def select_rows(self, rows: NDArray[Any]) -> Self:
        """Return the rows that a boolean mask or an index array selects."""
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(*(getattr(self, name)[rows] for name in self.__slots__))

    def remap_images(self, new_indices: IntArray) -> Self:
        """Return the table with image index i as `new_indices[i]`, and no rows where that is -1."""
        image_indices = new_indices[self.image_indices]
        return replace(self, image_indices=image_indices).select_rows(image_indices >= 0)

    def select_top_per_image(self) -> Self:
        """Return the highest-scoring detection of each image, the first one among equals."""
        top_scores = np.full(self.image_indices.max(initial=-1) + 1, -np.inf)
        np.maximum.at(top_scores, self.image_indices, self.scores)
        rows = np.flatnonzero(self.scores == top_scores[self.image_indices])
        return self.select_rows(rows[np.unique(self.image_indices[rows], return_index=True)[1]])

    def remove_repeated_boxes(self, *, per_class: bool = False) -> Self:
        """Return the table with each box of an image once, under its highest score.

        Args:
            per_class: Whether equal boxes of different classes are distinct.
        """
        columns = [self.image_indices, *self.boxes.T, *([self.category_ids] if per_class else [])]
        # Sorting one 64-bit hash is five times as fast as sorting by every column.
        hashes = np.zeros(len(self), np.uint64)
        for column in columns:
            hashes = (hashes ^ (hashes >> 29) ^ column.view(np.uint64)) * _HASH_MULTIPLIER
        if np.diff(np.sort(hashes)).all():
            return self
        order = np.lexsort((self.category_ids, -self.scores))
        return self.select_rows(np.sort(order[np.unique(hashes[order], return_index=True)[1]]))


def gather_column(records: Sequence[Any], name: str, dtype: type) -> NDArray[Any]:
    """Return the attribute `name` of each of `records`, as an array of `dtype`."""
    return np.fromiter(map(attrgetter(name), records), dtype, len(records))


def gather_boxes(records: Sequence[Any]) -> FloatArray:
    """Return the `bbox` of each of `records`, as an (N, 4) array."""
    values = chain.from_iterable(map(attrgetter("bbox"), records))
    return np.fromiter(values, np.float64, 4 * len(records)).reshape(-1, 4)


def translate_values(values: IntArray, mapping: Mapping[int, int], default: int) -> IntArray:
    """Return `mapping.get(value, default)` for each of `values`."""
    keys = np.array(sorted(mapping), np.int64)
    targets = np.array([*map(mapping.__getitem__, keys.tolist()), default], np.int64)
    return targets[np.where(np.isin(values, keys), keys.searchsorted(values), len(keys))]
