"""Decoding a mask file, in any supported format, into one or more layers."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from tokenize import TokenError
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import (
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    SOFTWARE,
    TiffImageFile,
)

from rcod_data.errors import RcodError
from rcod_data.io.images import (
    convert_read_errors,
    get_exif_orientation,
    open_image,
    require_size_within_limit,
)
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.indexed_mask import (
    IndexedMask,
    index_colours,
    index_continuous,
    index_gray,
    index_numbers,
    index_palette,
)
from rcod_data.masks.sparse_png import PNG_SIGNATURE, decode_sparse_png

_NPY_SIGNATURE, _ZIP_SIGNATURE = b"\x93NUMPY", b"PK\x03\x04"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_FORMATS = ("JPEG", "MPO")
_MULTI_PAGE_FORMATS = ("TIFF", "GIF", "PNG")
_PNG_16_BIT_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # IHDR's depth and colour type
_HEAD_SIZE = 1 << 16  # the bytes read at first, which most masks fit in
_MAX_ARRAY_BYTES = 2_000_000_000


@dataclass(frozen=True, slots=True)
class MaskFile:
    """The content of a mask file."""

    layers: list[IndexedMask]  # several, of one size, for TIFF pages or a stack of arrays
    orientation: int = 1  # the EXIF orientation, which has been applied


def read_mask(path: str) -> MaskFile:
    """Decode the mask at `path`, whose format is recognised by content.

    Raises:
        RcodError: If the file is unreadable, corrupt, unsupported or too large.
    """
    with convert_read_errors(path), open(path, "rb", buffering=0) as file:
        data = file.read(_HEAD_SIZE)
        if data.startswith((_NPY_SIGNATURE, _ZIP_SIGNATURE)):
            return MaskFile(list(_read_numpy_layers(path, data)))
        if data.startswith(PNG_SIGNATURE) and (layer := _decode_png(data + file.readall())):
            return MaskFile([layer])
    try:
        with open_image(path) as image:
            orientation = get_exif_orientation(image)
            is_lossy = image.format in (*_JPEG_FORMATS, "AVIF") or (
                image.format == "WEBP" and b"VP8L" not in data
            )
            is_deep = image.format == "PNG" and data[24:26] in _PNG_16_BIT_COLOUR
            if is_deep and orientation == 1:  # Pillow drops the low byte, which may hold the ids
                image.load()
                return MaskFile(_read_opencv_layers(path))
            layers = [_index_image(page, is_lossy) for page in _iterate_pages(image, path)]
            return MaskFile(layers, orientation)
    except RcodError as error:
        # Pillow does not identify the 64-bit TIFF files that scikit-image and tifffile write.
        is_unidentified = isinstance(error.__cause__, UnidentifiedImageError)
        is_tiff = data.startswith(_TIFF_SIGNATURES)
        if is_tiff and is_unidentified and (layers := _read_opencv_layers(path)):
            return MaskFile(layers)
        raise


def _decode_png(data: bytes) -> IndexedMask | None:
    png = decode_sparse_png(data)
    if png is None:
        return None
    crop = png.crop
    if png.palette:
        return index_palette(crop, png.palette)
    if crop.pixels.ndim == 2:
        return index_gray(crop)
    mask = index_colours(Image.fromarray(crop.pixels))
    x0, y0 = crop.x0 + mask.indices.x0, crop.y0 + mask.indices.y0
    return mask.with_indices(replace(crop, x0=x0, y0=y0).with_pixels(mask.indices.pixels))


def _iterate_pages(image: Image.Image, path: str) -> Iterator[Image.Image]:
    """Yield each page or frame of `image` in its EXIF orientation, without thumbnails."""
    size = image.size
    software = image.tag_v2.get(SOFTWARE) if isinstance(image, TiffImageFile) else None
    for index in count(image.tell()):
        try:
            image.seek(index)
        except EOFError:
            return
        except (TypeError, KeyError, IndexError) as error:  # converted only for the first page
            raise ValueError(error) from error
        if image.size != size:
            if image.width * image.height < size[0] * size[1]:
                continue
            raise RcodError(f"{path}: has pages of different sizes. Save each at the image's size.")
        if isinstance(image, TiffImageFile):
            image.load()  # applies the orientation
            yield from _split_tifffile_page(image) if "tifffile" in str(software) else [image]
        else:
            yield image if get_exif_orientation(image) == 1 else ImageOps.exif_transpose(image)
        if image.format not in _MULTI_PAGE_FORMATS:
            return


def _split_tifffile_page(page: TiffImageFile) -> Sequence[Image.Image]:
    """Return the layers of `page`, undoing what tifffile assumes about an array that it saves."""
    tags = page.tag_v2
    if page.mode == "1" and tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        return [ImageOps.invert(page.convert("L"))]  # True is stored as black
    is_stack = tags.get(PLANAR_CONFIGURATION) == 2  # 3 or 4 layers are stored as RGB or RGBA
    return page.split() if is_stack else [page]


def _index_image(image: Image.Image, is_lossy: bool) -> IndexedMask:
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return index_numbers(np.asarray(image))
    if image.mode == "P":
        entries = np.array(image.getpalette("RGB") or (), np.uint8).reshape(-1, 3)
        # GIF writers renumber the levels of a gray image, so its indices are not its values.
        is_gray_gif = image.format == "GIF" and (entries == entries[:, :1]).all()
        transparency = image.info.get("transparency")
        if not is_gray_gif and (transparency == 0 or not image.has_transparency_data):
            entries[:1] *= transparency is None
            entries[1:][~entries[1:].any(axis=1) & (transparency == 0)] = 255
            return index_palette(Foreground.of(np.asarray(image)), entries.tobytes())
    if image.has_transparency_data:
        rgba = image if image.mode == "RGBA" else image.convert("RGBA")
        if is_lossy and np.ptp(rgba.getchannel("A").getextrema()):
            return index_gray(Foreground.of(np.asarray(rgba.getchannel("A"))), is_continuous=True)
        return index_continuous(rgba, prefers_luma=False) if is_lossy else index_colours(rgba)
    if image.mode in ("1", "L"):
        levels = np.asarray(image if image.mode == "L" else image.convert("L"))
        return index_gray(Foreground.of(levels), is_continuous=is_lossy)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    if is_lossy:
        return index_continuous(rgb, prefers_luma=image.format in _JPEG_FORMATS)
    return index_colours(rgb)


def _read_opencv_layers(path: str) -> list[IndexedMask]:
    """Return the pages of the file at `path`, or none if OpenCV cannot decode it."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # the caller reports errors
    try:
        _, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return []
    layers = []
    for page in pages:
        require_size_within_limit(path, page.shape[1], page.shape[0])
        if page.ndim == 3:
            layers.append(_index_channels(page[..., [2, 1, 0, 3][: page.shape[2]]]))
        else:
            layers.append(index_numbers(page))
    return layers


def _index_channels(array: NDArray[Any]) -> IndexedMask:
    """Return the mask for a (rows, columns, 3 or 4) array of RGB or RGBA of any number type."""
    is_opaque = array.shape[2] == 3 or array[..., 3].min() == array[..., 3].max()
    if is_opaque and (array[..., 1:3] == array[..., :1]).all():
        return index_numbers(array[..., 0])
    peaks = np.array([array[..., :3].max()] * 3 + [array[..., -1].max()])[: array.shape[2]]
    factors = np.where(peaks > 255, 1 / 257, np.where(peaks <= 1, 255, 1)).astype(np.float32)
    return index_colours(Image.fromarray(np.rint(array * factors).clip(0, 255).astype(np.uint8)))


def _read_numpy_layers(path: str, head: bytes) -> Iterator[IndexedMask]:
    array = _load_array(path, head)
    if array.dtype.kind not in "biuf" or array.ndim < 2:
        raise RcodError(
            f"{path}: holds an array of {array.dtype} with shape {array.shape}, expected numbers "
            "with shape (rows, columns) or a stack of such arrays."
        )
    array = array.squeeze() if array.ndim > 2 else array
    if array.ndim not in (2, 3):
        raise RcodError(f"{path}: has the shape {array.shape}, expected 2 or 3 dimensions.")
    is_channels_last = array.ndim == 3 and array.shape[2] < min(array.shape[:2])
    stack = np.moveaxis(array, 2, 0) if is_channels_last else array[(None,) * (3 - array.ndim)]
    require_size_within_limit(path, stack.shape[2], stack.shape[1])
    if not len(stack):  # a detector's output for an image without objects
        yield index_numbers(np.zeros(stack.shape[1:], np.uint8))
    elif is_channels_last and len(stack) in (3, 4) and array.max() > 1:
        yield _index_channels(np.array(array))
    elif not stack.size:
        raise RcodError(f"{path}: has the shape {array.shape}, which holds no pixel.")
    else:
        is_replicated = all(np.array_equal(layer, stack[0]) for layer in stack[1:])
        for layer in stack[:1] if is_replicated else stack:
            yield index_numbers(np.array(layer, layer.dtype.newbyteorder("="), order="C"))


def _load_array(path: str, head: bytes) -> NDArray[Any]:
    """Return the array of a `.npy` file, or the only array of a `.npz` file."""
    try:
        if head.startswith(_NPY_SIGNATURE):
            array: NDArray[Any] = np.load(path, mmap_mode="r")
            return array
        with zipfile.ZipFile(path) as archive:
            members = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            if len(members) != 1:
                names = [member.filename.removesuffix(".npy") for member in members]
                raise RcodError(f"{path}: holds the arrays {names}, expected exactly 1.")
            if members[0].file_size > _MAX_ARRAY_BYTES:
                raise RcodError(f"{path}: exceeds the limit of 2 GB for an array.")
            with archive.open(members[0]) as member:
                return np.lib.format.read_array(member)
    except (zipfile.BadZipFile, TokenError, TypeError, RuntimeError, OverflowError) as error:
        raise ValueError(error) from error
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise RcodError(f"{path}: holds pickled objects, which are not read.") from error
