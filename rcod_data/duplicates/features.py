"""All that the duplicate search needs of an image file, from one decoding."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rcod_data.duplicates.cache import read_cache_entry, write_cache_entry
from rcod_data.duplicates.exact import compute_content_digest
from rcod_data.duplicates.keypoints import MIRROR_SIGNS, GrayImage, Keypoints, extract_keypoints
from rcod_data.duplicates.similarity import THUMBNAIL_SIZE, compute_signature, make_thumbnail
from rcod_data.io.images import convert_to_8_bit, open_image
from rcod_data.io.jpeg import decode_jpeg_strictly
from rcod_data.io.reading import read_bytes

_MIN_DECODED_SIZE = 165


class _StoredFeatures(NamedTuple):
    size: tuple[int, int]
    arrays: list[bytes]


@dataclass(frozen=True, slots=True)
class ImageFeatures:
    """The features of an image in its stored orientation."""

    digest: str  # of the file's content
    size: tuple[int, int]  # width and height
    thumbnail: GrayImage
    signature: NDArray[np.int8]
    keypoints: Keypoints


def load_features(path: str | Path, cache_directory: Path | None) -> ImageFeatures:
    """Return the features of the image at `path`.

    Args:
        path: The image file.
        cache_directory: Where to cache features by file content, if set.

    Raises:
        RcodError: If the file is unreadable, corrupt or too large.
    """
    data = read_bytes(Path(path))
    digest = compute_content_digest(data)
    if record := read_cache_entry(cache_directory, digest, _StoredFeatures):
        return _decode_features(record, digest)
    features = _compute_features(path, data, digest)
    write_cache_entry(cache_directory, digest, _encode_features(features))
    return features


def _compute_features(path: str | Path, data: bytes, digest: str) -> ImageFeatures:
    with open_image(path) as image:
        size = image.size
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg and (decoded := decode_jpeg_strictly(data, size, _MIN_DECODED_SIZE)):
            pixels, scale = decoded
            gray, extent = Image.fromarray(pixels), (size[0] * scale, size[1] * scale)
        else:
            draft = image.draft("L", (_MIN_DECODED_SIZE, _MIN_DECODED_SIZE))
            gray = convert_to_8_bit(image, "L")
            size, extent = (size, draft[1][2:]) if draft else (gray.size, gray.size)
        thumbnail = make_thumbnail(gray, extent)
        keypoints = extract_keypoints(np.asarray(gray))
    return ImageFeatures(digest, size, thumbnail, compute_signature(thumbnail), keypoints)


def _encode_features(features: ImageFeatures) -> _StoredFeatures:
    keypoints = features.keypoints
    geometry = np.stack([keypoints.positions, keypoints.axes]).astype("<c8")
    arrays = features.thumbnail, features.signature, geometry, keypoints.descriptors
    return _StoredFeatures(features.size, [array.tobytes() for array in arrays])


def _decode_features(record: _StoredFeatures, digest: str) -> ImageFeatures:
    size, (thumbnail, signature, geometry, descriptors) = record
    positions, axes = np.frombuffer(geometry, "<c8").reshape(2, -1)
    shape = len(positions), len(MIRROR_SIGNS)
    return ImageFeatures(
        digest,
        size,
        np.frombuffer(thumbnail, np.uint8).reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE),
        np.frombuffer(signature, np.int8),
        Keypoints(positions, axes, np.frombuffer(descriptors, np.int8).reshape(shape)),
    )
