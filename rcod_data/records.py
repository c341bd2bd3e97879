"""The result of analysing a mask. Field names and order are part of the dataset format."""

from typing import Any, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from rcod_data.boxes import Box

SPLITS = ("train", "val", "test")

UNLABELLED = "object"
"""The class name of a box that has no class yet."""

SMALL_COMPONENT_FRACTION = 1e-4
"""The fraction of an image's area below which a component can be noise: 30 pixels at 640×480."""

_OUTLINE_DTYPE = "<u2"


class ComponentRecord(Struct, frozen=True, array_like=True, gc=False):
    """One 8-connected component of a mask."""

    box: Box
    area: int  # in mask pixels
    outline: bytes  # `points`, as little-endian uint16

    @classmethod
    def from_points(cls, box: Box, area: int, points: NDArray[Any]) -> Self:
        """Return a record whose outline is `points`, an (N, 2) array of x and y."""
        return cls(box, area, points.astype(_OUTLINE_DTYPE).tobytes())

    @property
    def points(self) -> NDArray[np.uint16]:
        """The simplified outer contour, as an (N, 2) array of x and y."""
        return np.frombuffer(self.outline, _OUTLINE_DTYPE).reshape(-1, 2)


class Proposal(Struct, frozen=True, omit_defaults=True, gc=False):
    """One proposed object: its box, and the connected components that it consists of."""

    box: Box
    pieces: tuple[ComponentRecord, ...]
    class_value: int | None = None  # its value in a semantic map; 0xRRGGBB for a colour


class ReviewFlag(Struct, frozen=True, omit_defaults=True, gc=False):
    """A reason to review an image."""

    kind: str  # the key that summaries count by, such as "pieces merged"
    reason: str  # a sentence about this image, shown in review
    risk: float  # the probability that the image's boxes are incorrect
    location: tuple[float, float] | None = None  # x and y of the point that `reason` is about


class LabelledBox(Struct, frozen=True, gc=False):
    """A box with its class name."""

    box: Box
    label: str = UNLABELLED


class SuggestedBox(LabelledBox, frozen=True, omit_defaults=True, gc=False):
    """A box with the class that a model suggests for it."""

    confidence: float = 0.0  # the estimated probability that the class is correct, or 0 if unknown


class MaskAnalysis(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """Everything that is derived from one image's header and masks."""

    width: int  # after EXIF transposition
    height: int
    rotated: bool = False  # the source image has an EXIF orientation other than 1
    mode: str  # the Pillow mode of the source image
    mask_fingerprint: str
    instances_fingerprint: str = ""  # set only if a label map defined the objects
    objects: tuple[Proposal, ...] = ()
    flags: tuple[ReviewFlag, ...] = ()


class ClassLabel(Struct, frozen=True, omit_defaults=True, gc=False):
    """A class from a file name or a labels file, for a whole image or one region of it."""

    label: str
    region: Box | None = field(default=None, name="place")  # in fractions of the image size
