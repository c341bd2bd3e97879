"""The description and the thumbnail of a tile."""

from heapq import nlargest
from math import ceil, floor
from urllib.parse import urlencode

import msgspec

from rcod_data.boxes import Box
from rcod_data.dataset.annotations import NEEDS_CLASS, ResolvedAnnotations
from rcod_data.dataset.image_store import find_image_path
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.io.files import compute_short_digest
from rcod_data.io.images import encode_image
from rcod_data.names import get_stem
from rcod_data.records import MaskAnalysis, ReviewFlag
from rcod_data.review.browser.schema import Item
from rcod_data.review.crops import find_components, load_region, pad_box

ZOOM_SIZE = 2000
_THUMBNAIL_SIZE = 320
_CROP_PADDING = 0.1
_MIN_CROP_SIZE = 48
_MAX_OUTLINES = 100
_JPEG_QUALITY = 88
_EXCLUDED = ReviewFlag("excluded", "Excluded in review. X includes it again.", 0.0)
_CONFIRMED = ReviewFlag("confirmed", "The boxes were confirmed in review.", 0.0)


def compute_version(image: ImageState, annotations: ResolvedAnnotations) -> str:
    """Return a digest of the pixels, the mask and the boxes that a tile of `image` shows."""
    corners = [list(map(float, item.box.corners)) for item in annotations.boxes]
    content = image.digest, image.analysis.mask_fingerprint, corners
    return compute_short_digest(msgspec.json.encode(content))


def build_item(
    image: ImageState, annotations: ResolvedAnnotations, box_index: int | None = None
) -> Item:
    """Return the tile of `image`, or of its box at `box_index`."""
    analysis = image.analysis
    boxes = [item.box for item in annotations.boxes]
    box = None if box_index is None else boxes[box_index]
    if box is None:
        components = [component for item in analysis.objects for component in item.pieces]
    else:
        boxes, components = [box], list(find_components(analysis, box))
    is_excluded = annotations.export_status == "excluded"
    flags = [flag for flag in annotations.flags if flag != NEEDS_CLASS]
    flags.sort(key=lambda flag: -flag.risk)
    if is_excluded or (annotations.boxes_confirmed and not flags):
        flags.insert(0, _EXCLUDED if is_excluded else _CONFIRMED)
    components = nlargest(_MAX_OUTLINES, components, key=lambda component: component.area)
    return Item(
        key=image.key,
        version=compute_version(image, annotations),
        box=box_index,
        name=get_stem(image.key),
        size=(analysis.width, analysis.height),
        region=_compute_region(analysis, box),
        url=format_thumbnail_url(image, box),
        zoom_url=format_thumbnail_url(image, size=ZOOM_SIZE),
        boxes=boxes,
        outlines=[component.points.ravel().tolist() for component in components],
        flags=flags,
        is_excluded=is_excluded,
    )


def _compute_region(analysis: MaskAnalysis, box: Box | None) -> Box:
    """Return the whole image, or the part of it in a square around `box`."""
    if box is None:
        return Box(x0=0, y0=0, x1=analysis.width, y1=analysis.height)
    extent = max((1 + 2 * _CROP_PADDING) * max(box.width, box.height), _MIN_CROP_SIZE)
    padding = (extent - box.width) / 2, (extent - box.height) / 2
    x0, y0, x1, y1 = pad_box(box, padding, (analysis.width, analysis.height)).corners
    return Box(x0=floor(x0), y0=floor(y0), x1=ceil(x1), y1=ceil(y1))


def format_thumbnail_url(
    image: ImageState, box: Box | None = None, size: int = _THUMBNAIL_SIZE
) -> str:
    """Return the relative URL of `image`, or of the region around `box`, at `size` pixels."""
    region = ",".join(map(str, _compute_region(image.analysis, box).corners))
    # The digest lets a browser cache the response for as long as the image is unchanged.
    query = {"key": image.key, "region": region, "size": size, "digest": image.digest[:16]}
    return f"api/image?{urlencode(query)}"


def render_thumbnail(state: DatasetState, image: ImageState, region: Box, size: int) -> bytes:
    """Return a JPEG of `region` of `image` whose longer edge has at most `size` pixels.

    Raises:
        RcodError: If the image's file is missing or corrupt.
    """
    scale = min(1, size / max(region.width, region.height))
    output_size = max(1, round(region.width * scale)), max(1, round(region.height * scale))
    image_size = image.analysis.width, image.analysis.height
    pixels = load_region(find_image_path(state, image), image_size, region, output_size)
    return encode_image(pixels, ".jpg", quality=_JPEG_QUALITY)
