"""Image headers, decoding and encoding, with one size limit and one EXIF convention."""

import io
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from rcod_data.errors import RcodError
from rcod_data.io.files import copy_file, copy_modification_time, write_file

MAX_PIXELS = 150_000_000
MAX_EDGE_LENGTH = 65_000

PORTABLE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})
"""The image suffixes that LabelMe, OpenCV and the detection frameworks all accept."""

IMAGE_SUFFIXES = PORTABLE_SUFFIXES | {
    *(".jfif", ".jpe", ".mpo", ".apng", ".gif", ".avif", ".jp2", ".j2k", ".dib", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".pcx", ".qoi", ".psd", ".sgi", ".ras"),
}
"""The suffixes of readable images. The content of a file determines how it is decoded."""

MASK_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".npz"}

UNSUPPORTED_SUFFIXES = frozenset({
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".hdr", ".svg", ".xcf", ".dcm", ".nii", ".mat"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
})  # fmt: skip
"""The suffixes of images and masks that cannot be decoded. Reading one names its format."""

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

AXIS_SWAPPING_TRANSPOSES = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""For each EXIF orientation that swaps the axes, the transposition that applies it."""

_INVERSE_ORIENTATIONS = {5: 5, 6: 8, 7: 7, 8: 6}
# Not every Pillow format: some have no decoder, and EPS would run Ghostscript.
_FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000"),
    *("DIB", "QOI", "PSD", "SGI", "SUN", "PCX", "TGA"),
)
_UNSUPPORTED_SIGNATURES = {
    rb"....ftyp(he[iv][cxms]|m[is]f1)": "HEIC",
    rb"\xff\x0a|....JXL ": "JPEG XL",
    rb"v/1\x01": "OpenEXR",
    rb".{128}DICM": "DICOM",
    rb"gimp xcf": "XCF",
    rb"MATLAB": "MATLAB",
    rb"%PDF": "PDF",
    rb".*<svg": "SVG",
}
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, zlib.error)
_SIZE_LIMIT_MESSAGE = (
    f"exceeds the limit of {MAX_PIXELS // 1_000_000} megapixels or {MAX_EDGE_LENGTH:,} pixels "
    "per edge. Downscale it."
)
_JPEG_HEAD_SIZE = 8192
_JPEG_MODES = {"Gray": "L", "YCbCr": "RGB", "RGB": "RGB"}
_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """The metadata of an image file. The size is that after EXIF transposition."""

    width: int
    height: int
    orientation: int  # the EXIF tag, which is 1 if no transposition applies
    mode: str

    @property
    def swaps_axes(self) -> bool:
        """Whether the EXIF orientation exchanges width and height."""
        return self.orientation in AXIS_SWAPPING_TRANSPOSES

    def matches_size(self, size_wh: tuple[int, int]) -> bool:
        """Return whether `size_wh` is the image's size, with or without EXIF transposition."""
        size = self.width, self.height
        return size_wh == size or (self.swaps_axes and size_wh == size[::-1])


def is_within_size_limit(width: int, height: int) -> bool:
    """Return whether an image of this size may be read."""
    return width * height <= MAX_PIXELS and max(width, height) <= MAX_EDGE_LENGTH


def require_size_within_limit(path: str | Path, width: int, height: int) -> None:
    """Raise an `RcodError` that names `path` if an image of this size may not be read."""
    if not is_within_size_limit(width, height):
        raise RcodError(f"{path}: {_SIZE_LIMIT_MESSAGE}")


@contextmanager
def convert_read_errors(path: str | Path) -> Iterator[None]:
    """Convert the errors of reading and decoding in the block into an `RcodError` naming `path`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise RcodError(f"{path}: {_SIZE_LIMIT_MESSAGE}") from error
    except UnidentifiedImageError as error:
        if name := _identify_unsupported_format(path):
            message = f"has the unsupported format {name}. Convert it to JPEG or PNG."
            raise RcodError(f"{path}: {message}") from error
        raise RcodError(f"{path}: is corrupt or is not an image. Replace it.") from error
    except _DECODER_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise RcodError(f"{path}: cannot be read ({error.strerror}).") from error
        raise RcodError(f"{path}: is corrupt or truncated ({error}). Replace it.") from error


def _identify_unsupported_format(path: str | Path) -> str | None:
    with open(path, "rb") as file:
        head = file.read(256)
    for pattern, name in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return name
    suffix = Path(path).suffix.lower()
    return suffix[1:].upper() if suffix in UNSUPPORTED_SUFFIXES else None


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open the image at `path`, whose format is recognised by content, without decoding it.

    Raises:
        RcodError: If the file is unreadable, corrupt, unsupported or too large, also in the block.
    """
    with convert_read_errors(path), Image.open(path, formats=_FORMATS) as image:
        # A camera's raw file is a TIFF of which Pillow would read only the thumbnail.
        if image.format == "TIFF" and Path(path).suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise UnidentifiedImageError
        require_size_within_limit(path, *image.size)
        yield image


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8, without decoding it."""
    # Pillow would decode a whole PNG to look for a tag after the pixel data.
    if image.format != "TIFF" and "exif" not in image.info:
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(2, 9) else 1


def read_header(path: str | Path) -> ImageHeader:
    """Return the header of the image at `path`, which is decoded only if it may be truncated.

    Raises:
        RcodError: If the file is unreadable, truncated or too large.
    """
    if header := _read_plain_jpeg_header(path):
        return header
    with open_image(path) as image:
        orientation = get_exif_orientation(image)
        width, height = image.size
        # Pillow reports the transposed size for TIFF, and the stored size for other formats.
        if orientation in AXIS_SWAPPING_TRANSPOSES and image.format != "TIFF":
            width, height = height, width
        header = ImageHeader(width, height, orientation, image.mode)
        if not _has_end_marker(image):
            image.draft(None, (1, 1))
            image.load()
        return header


def _read_plain_jpeg_header(path: str | Path) -> ImageHeader | None:
    """Return the header of a complete JPEG without EXIF data, 5 times as fast as Pillow does."""
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_JPEG_HEAD_SIZE)
            file.seek(-2, os.SEEK_END)
            if file.read(2) != _END_MARKERS["JPEG"] or b"Exif\0" in head:
                return None
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(head)
    except OSError, ValueError, KeyError:
        return None
    if colour_space in _JPEG_MODES and is_within_size_limit(width, height):
        return ImageHeader(width, height, 1, _JPEG_MODES[colour_space])
    return None


def _has_end_marker(image: Image.Image) -> bool:
    marker, file = _END_MARKERS.get(image.format or ""), getattr(image, "fp", None)
    if marker is None or file is None:
        return False
    file.seek(-len(marker), os.SEEK_END)
    return bool(file.read() == marker)


def load_image(
    path: str | Path,
    *,
    min_size: tuple[int, int] | None = None,
    annotated_size: tuple[int, int] | None = None,
) -> Image.Image:
    """Decode the image at `path` as 8-bit RGB, with its EXIF orientation applied.

    Args:
        path: The image file.
        min_size: If set, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale, down to this size.
        annotated_size: The width and height that the image's boxes refer to. If that is the size
            before EXIF transposition, the image is returned in its stored orientation.

    Raises:
        RcodError: If the file is unreadable, corrupt or too large.
    """
    with open_image(path) as image:
        orientation = get_exif_orientation(image)
        swaps_axes = orientation in AXIS_SWAPPING_TRANSPOSES
        stored_size = image.size[::-1] if image.format == "TIFF" else image.size
        ignores_exif = swaps_axes and annotated_size == stored_size != stored_size[::-1]
        if min_size:
            image.draft(None, min_size[::-1] if swaps_axes and not ignores_exif else min_size)
        image.load()
        if orientation != 1:
            ImageOps.exif_transpose(image, in_place=True)
        if ignores_exif:
            image = image.transpose(AXIS_SWAPPING_TRANSPOSES[_INVERSE_ORIENTATIONS[orientation]])
        return convert_to_8_bit(image, "RGB")


def convert_to_8_bit(image: Image.Image, mode: str) -> Image.Image:
    """Return `image` in the 8-bit Pillow `mode`, scaling deeper values instead of clipping them.

    White is the first of 1 (for floats), 255, 4,095 and 65,535 that covers the maximum value.
    """
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        peak = float(values.max())
        # Resampling can overshoot 1.
        is_unit_range = image.mode == "F" and peak <= 2
        white = 1 if is_unit_range else next((x for x in (255, 4095, 65535) if peak <= x), peak)
        values *= 255 / white
        image = Image.fromarray(np.rint(values, out=values).clip(0, 255).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)


def encode_image(image: Image.Image, suffix: str, *, quality: int | None = None) -> bytes:
    """Return the pixels of `image`, without metadata, in the format of the file `suffix`.

    Args:
        image: The image to encode.
        suffix: A file suffix such as ".jpg". An unknown one gives PNG.
        quality: The JPEG or WebP quality. The default is near-lossless, for dataset images.
    """
    pixels = image.copy()  # Pillow would otherwise carry over the tags of a TIFF
    pixels.info.clear()
    image_format = get_image_format(suffix)
    options = {"quality": quality} if quality else {"quality": 97, "subsampling": 0}
    buffer = io.BytesIO()
    pixels.save(buffer, image_format, **(options if image_format in ("JPEG", "WEBP") else {}))
    return buffer.getvalue()


def get_image_format(suffix: str) -> str:
    """Return Pillow's format name for the file `suffix`, or "PNG" for an unknown one."""
    return Image.registered_extensions().get(suffix.lower(), "PNG")


def materialize_image(
    source: str | Path,
    target: str | Path,
    *,
    link: bool = False,
    reencode: bool = False,
    annotated_size: tuple[int, int] | None = None,
) -> None:
    """Write the image `source` to `target`, unless `target` already has its modification time.

    Args:
        source: The image file.
        target: The path to write. If its suffix is not that of `source` and names another format
            than its content has, the image is converted.
        link: Whether to hard-link an image that needs no conversion, instead of copying it.
        reencode: Whether to convert to RGB without an EXIF orientation in any case.
        annotated_size: As in `load_image`.

    Raises:
        RcodError: If `source` cannot be decoded or `target` cannot be written.
    """
    suffix = os.path.splitext(target)[1]
    if not reencode and _has_format_of_suffix(source, suffix):
        copy_file(source, target, link=link)
    elif not _is_current_conversion(Path(source), Path(target)):
        data = encode_image(load_image(source, annotated_size=annotated_size), suffix)
        write_file(Path(target), data, durable=False)
        copy_modification_time(source, target)


def _has_format_of_suffix(path: str | Path, suffix: str) -> bool:
    if os.path.splitext(path)[1].lower() == suffix.lower():
        return True
    with open_image(path) as image:
        return ("JPEG" if image.format == "MPO" else image.format) == get_image_format(suffix)


def _is_current_conversion(source: Path, target: Path) -> bool:
    if not target.exists():
        return False
    source_stat, target_stat = source.stat(), target.stat()
    # An equal size marks a plain copy or link from a run that did not convert the image.
    return (
        source_stat.st_mtime_ns == target_stat.st_mtime_ns
        and source_stat.st_size != target_stat.st_size
    )
