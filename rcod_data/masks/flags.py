"""The reasons for review that arise from reading a mask. Each kind is a `--json` key."""

from rcod_data.records import ReviewFlag

INVERTED = ReviewFlag(
    "mask looks inverted", "The foreground covers the image border: the mask may be inverted.", 0.9
)
LABEL_MAP_AS_MASK = ReviewFlag(
    "mask looks like a label map", "The mask has several values, and each received a box.", 0.4
)
SEMANTIC_AS_INSTANCES = ReviewFlag(
    "instance far apart", "The components of one instance are far apart from each other.", 0.6
)
AMBIGUOUS_BACKGROUND = ReviewFlag(
    "ambiguous background", "It is uncertain which value of the mask is the background.", 0.6
)
POSSIBLE_VOID = ReviewFlag(
    "possible ignore region", "A boxed value, such as 255, may mark a region to ignore.", 0.5
)
OUTLINE_REMOVED = ReviewFlag(
    "possible ignore region", "A value that outlines the objects was ignored as a border.", 0.3
)
ONLY_VOID = ReviewFlag(
    "only void", "The label map contains only the void value, so the image has no box.", 0.5
)
FAINT_NOISE = ReviewFlag(
    "mask is faint noise", "The mask contains only faint noise, so the image has no box.", 0.3
)
FAINT_REGION = ReviewFlag(
    "faint region", "A faint or thin region of the mask was counted as foreground.", 0.4
)
UNBOXED_FAINT_REGION = ReviewFlag(
    "faint region", "The mask has a faint region, which received no box.", 0.3
)
ONLY_STRAY_PIXELS = ReviewFlag(
    "only specks", "The mask contains only stray pixels, so the image has no box.", 0.5
)
SOFT_INSTANCES = ReviewFlag(
    "implausible instance mask",
    "The instance mask has soft edges, shading or lossy compression, so its ids were not used.",
    0.5,
)
SOFT_SEMANTIC_MAP = ReviewFlag(
    "implausible semantic map",
    "The semantic map has soft edges or lossy compression, so its classes are unreliable.",
    0.5,
)
MASK_MISMATCH = ReviewFlag(
    "instance mask disagrees", "The label map and the binary mask differ in shape.", 0.6
)
UNKNOWN_ORIENTATION = ReviewFlag(
    "mask may be rotated", "The image and the mask do not have the same EXIF orientation.", 0.5
)


def build_scaled_flag(mask_size: tuple[int, int], image_size: tuple[int, int]) -> ReviewFlag:
    """Return the flag for a mask whose width and height differ from the image's."""
    reason = "The {}x{} mask was scaled to the {}x{} image.".format(*mask_size, *image_size)
    return ReviewFlag("mask scaled to the photo", reason, 0.2)
