"""A mask, cropped to the extent of its non-zero pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MaskArray = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Foreground:
    """The tight crop of a mask, which is 0 by 0 if the mask is empty."""

    pixels: NDArray[Any]  # (rows, columns), 0 for background; uint16 only for over 255 ids
    x0: int  # the crop's origin in the image
    y0: int
    image_width: int
    image_height: int

    @classmethod
    def of(cls, mask: NDArray[Any]) -> Foreground:
        """Return the crop of `mask`, a full-size (rows, columns) array of uint8 or bool."""
        pixels = mask.view(np.uint8) if mask.dtype == bool else mask
        return cls(pixels, 0, 0, mask.shape[1], mask.shape[0]).crop_to_content()

    @property
    def is_empty(self) -> bool:
        """Whether the mask has no foreground pixel."""
        return not self.pixels.size

    def with_pixels(self, pixels: NDArray[Any]) -> Foreground:
        """Return the tight crop of `pixels`, which cover the same region as this crop."""
        pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
        size = self.image_width, self.image_height
        return Foreground(pixels, self.x0, self.y0, *size).crop_to_content()

    def crop_to_content(self) -> Foreground:
        """Return this mask without its outer rows and columns of zeros."""
        left, top, right, bottom = find_extent(self.pixels)
        x0, y0 = (self.x0 + left, self.y0 + top) if right else (0, 0)
        crop = self.pixels[top:bottom, left:right]
        if crop.size < self.pixels.size / 2:
            crop = crop.copy()  # a view would keep the whole array in memory
        return Foreground(crop, x0, y0, self.image_width, self.image_height)

    def to_array(self) -> NDArray[Any]:
        """Return the mask at the image's size."""
        if self.pixels.shape == (self.image_height, self.image_width):
            return self.pixels.copy()
        mask = np.zeros((self.image_height, self.image_width), self.pixels.dtype)
        row_count, column_count = self.pixels.shape
        mask[self.y0 : self.y0 + row_count, self.x0 : self.x0 + column_count] = self.pixels
        return mask


def find_extent(pixels: NDArray[Any]) -> tuple[int, int, int, int]:
    """Return x0, y0, x1, y1 (exclusive) of the non-zero values in the unsigned array `pixels`.

    All four are 0 if there is none. This takes a third of the time of `cv2.boundingRect`.
    """
    columns = np.maximum.reduce(pixels, axis=0, initial=0).nonzero()[0]
    if not len(columns):
        return 0, 0, 0, 0
    left, right = int(columns[0]), int(columns[-1]) + 1
    rows = np.maximum.reduce(pixels[:, left:right], axis=1).nonzero()[0]
    return left, int(rows[0]), right, int(rows[-1]) + 1
