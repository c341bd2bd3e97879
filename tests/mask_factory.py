"""Synthetic masks, written as annotation tools and libraries write them, and their analysis."""

import io
import struct
import zlib

import cv2
import numpy as np
from PIL import Image

from helpers import save_image, save_plain_image
from rcod_data.masks.proposals import MaskOptions, MaskPaths, propose_boxes
from rcod_data.records import MaskAnalysis

SIZE = 320, 240
FIRST, SECOND = [20, 20, 121, 91], [190, 130, 111, 91]
VOC_PALETTE = [(0, 0, 0), (128, 0, 0), (0, 128, 0), *[(0, 0, 0)] * 252, (224, 224, 192)]
_GROUPING_FLAG_KINDS = {"objects may touch", "pieces kept apart"}


def draw_ellipses(*boxes, size=SIZE):
    """Return a label map in which id N is the ellipse within the Nth COCO box."""
    rows, columns = np.mgrid[: size[1], : size[0]] + 0.5
    ids = np.zeros(size[::-1], np.uint8)
    for index, (x, y, width, height) in enumerate(boxes, 1):
        x_offsets, y_offsets = (columns - x) / width - 0.5, (rows - y) / height - 0.5
        ids[x_offsets**2 + y_offsets**2 <= 0.25] = index
    return ids


def map_ids(ids, values, dtype=np.uint8):
    """Return `ids` with each replaced by its entry of `values`, a number or a colour."""
    return np.array(values, dtype)[ids.astype(int)]


def make_palette_image(indices, colours, **info):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([channel for colour in colours for channel in colour])
    image.info.update(info)
    return image


def make_noise(deviation, shape=SIZE[::-1]):
    return np.random.default_rng(0).normal(0, deviation, shape).clip(0, 255).astype(np.uint8)


def add_outline(ids, value, width):
    """Return `ids` with a band of `value` around every object."""
    kernel = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    is_near = cv2.dilate((ids != 0).view(np.uint8), kernel) != 0
    return np.where(is_near & (ids == 0), np.array(value, ids.dtype), ids)


def add_frame(pixels, value, width=1):
    framed = pixels.copy()
    framed[:width] = framed[-width:] = framed[:, :width] = framed[:, -width:] = value
    return framed


def draw_regions(pixels, box, value):
    """Return `pixels` with the COCO `box` filled with `value`."""
    x, y, width, height = box
    painted = pixels.copy()
    painted[y : y + height, x : x + width] = value
    return painted


def resample(pixels, resampling, scale=1.7):
    """Return `pixels` after resizing by `scale` and back."""
    image = Image.fromarray(pixels)
    size = round(image.width * scale), round(image.height * scale)
    return np.asarray(image.resize(size, resampling).resize(image.size, resampling))


def encode_pillow(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def recompress(pixels, image_format="JPEG", **options):
    """Return `pixels` after a round trip through a lossy format."""
    return np.asarray(Image.open(io.BytesIO(encode_pillow(pixels, image_format, **options))))


def encode_opencv(pixels, suffix=".png", *parameters):
    return cv2.imencode(suffix, pixels, parameters)[1].tobytes()


def encode_pages(pages, image_format="TIFF"):
    first, *rest = map(Image.fromarray, pages)
    return encode_pillow(first, image_format, save_all=True, append_images=rest)


def encode_numpy(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def encode_tifffile(array, **options):
    import tifffile

    return encode_numpy(array, lambda file, values: tifffile.imwrite(file, values, **options))


def encode_matplotlib(array, **options):
    from matplotlib.image import imsave

    return encode_numpy(array, lambda file, values: imsave(file, values, **options))


def build_png(width, height, depth, colour_type, filtered_rows, palette=b""):
    """Return a PNG file whose image data is `filtered_rows`."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(filtered_rows), b"IEND"]
    if palette:
        chunks.insert(1, b"PLTE" + palette)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def propose(directory, *, mask=None, instances=(), semantic=None, size=SIZE, **options):
    """Return the result of `propose_boxes` for masks given as file content or as pixels.

    `instances` is one mask or a list of them. An image `a.jpg` in `directory` is reused.
    """

    def write_mask(name, content):
        path = directory / name
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif content is not None:
            save_image(path, content, format="PNG")
        return None if content is None else str(path)

    image_path = directory / "a.jpg"
    if not image_path.exists():
        save_plain_image(image_path, size)
    instances = instances if isinstance(instances, list | tuple) else [instances]
    paths = MaskPaths(
        str(image_path),
        write_mask("mask", mask),
        tuple(write_mask(f"instance_{index}", item) for index, item in enumerate(instances)),
        write_mask("semantic", semantic),
    )
    return propose_boxes(paths, MaskOptions(**options))


def get_boxes(analysis):
    assert isinstance(analysis, MaskAnalysis), analysis
    return sorted(proposal.box.to_coco() for proposal in analysis.objects)


def get_flag_kinds(analysis):
    """Return the kinds of the flags, without those that depend on the grouping scorer."""
    return {flag.kind for flag in analysis.flags} - _GROUPING_FLAG_KINDS


def assert_boxes_close(analysis, expected, tolerance):
    boxes = get_boxes(analysis)
    assert len(boxes) == len(expected), (boxes, analysis.flags)
    assert np.abs(np.array(boxes) - sorted(expected)).max(initial=0) <= tolerance, boxes
