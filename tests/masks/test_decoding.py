"""Decoding gives Pillow's pixels, and an invalid file is skipped with its cause."""

import os
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import get_shared_path, make_mask, save_image
from mask_factory import (
    SIZE,
    build_png,
    draw_regions,
    encode_numpy,
    encode_opencv,
    encode_pages,
    encode_pillow,
    get_boxes,
    make_palette_image,
    propose,
)
from rcod_data.errors import SkippedFile
from rcod_data.io.images import load_image, read_header
from rcod_data.masks.decoding import read_mask
from rcod_data.masks.sparse_png import decode_sparse_png

BOX = [40, 24, 64, 48]
MASK = make_mask(BOX, size=SIZE)
PNG = encode_pillow(MASK)
OPENCV_FILTERS = [
    getattr(cv2, f"IMWRITE_PNG_{name}")
    for name in (
        "FILTER_NONE",
        "FILTER_SUB",
        "FILTER_UP",
        "FILTER_AVG",
        "FILTER_PAETH",
        "ALL_FILTERS",
    )
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.integers(0, 30)] * 4, st.integers(0, 255)), max_size=4),
    st.sampled_from([None, *OPENCV_FILTERS]),
    st.tuples(st.integers(1, 32), st.integers(1, 32)),
    st.booleans(),
)
def test_sparse_decoder_returns_the_saved_pixels(rectangles, row_filter, shape, is_rgb):
    pixels = np.zeros((*shape, 3), np.uint8)
    for *box, value in rectangles:
        pixels = draw_regions(pixels, box, (value, 0, value // 2))
    pixels = pixels if is_rgb else pixels[..., 0]
    if row_filter is None:
        data = encode_pillow(pixels)
    else:
        bgr = pixels[..., ::-1] if is_rgb else pixels
        data = encode_opencv(bgr, ".png", cv2.IMWRITE_PNG_FILTER, row_filter)
    crop = decode_sparse_png(data).crop
    decoded = np.zeros_like(pixels)
    if not crop.is_empty:
        row_count, column_count = crop.pixels.shape[:2]
        decoded[crop.y0 : crop.y0 + row_count, crop.x0 : crop.x0 + column_count] = crop.pixels
    assert np.array_equal(decoded, pixels)


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("width", [1, 13, 16, 35])
def test_packed_palette_indices_are_unpacked(depth, width):
    indices = np.zeros((9, width), np.uint8)
    indices[2:7, width // 3 :] = np.random.default_rng(0).integers(
        1, 1 << depth, width - width // 3
    )
    data = encode_pillow(make_palette_image(indices, [(9 * n, 0, 0) for n in range(1 << depth)]))
    assert data[24] == depth
    assert np.array_equal(decode_sparse_png(data).crop.to_array(), indices)


def test_pngsuite_decodes_as_in_pillow():
    paths = sorted(get_shared_path("data/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        with Image.open(path) as image:
            (layer,) = read_mask(str(path)).layers
            indices, header = layer.indices.to_array(), read_header(path)
            assert indices.shape[::-1] == image.size == (header.width, header.height), path.name
            assert load_image(path).size == image.size
            if image.mode == "I;16":
                assert np.array_equal(layer.values[indices], image), path.name
            elif not image.has_transparency_data:
                error = layer.colours[indices].astype(int) - np.asarray(image.convert("RGB"))
                # Pillow truncates 16-bit colours, which rcod rounds.
                assert np.abs(error).max() <= ("16" in path.stem[-2:]), path.name


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(PNG[: len(PNG) // 2], "truncated", id="truncated"),
        pytest.param(PNG[:60] + bytes(20) + PNG[80:], "corrupt", id="corrupt"),
        pytest.param(PNG[:20], "corrupt", id="truncated header"),
        pytest.param(b"", "not an image", id="empty file"),
        pytest.param(build_png(13_000, 13_000, 8, 0, b""), "150 megapixels", id="too large"),
        pytest.param(build_png(*SIZE, 8, 0, bytes(999)), "truncated", id="missing rows"),
        pytest.param(encode_pillow(MASK[:180]), "320x180.*320x240", id="aspect ratio"),
        pytest.param(b"\0\0\0\x18ftypheic" + bytes(99), "unsupported format HEIC", id="heic"),
        pytest.param(b"\xff\x0a" + bytes(99), "unsupported format JPEG XL", id="jpeg xl"),
        pytest.param(b"MATLAB 5.0 MAT-file" + bytes(200), "unsupported format MATLAB", id="mat"),
        pytest.param(encode_numpy(np.array({"masks": MASK})), "pickled", id="pickle"),
        pytest.param(encode_numpy(np.array({}), np.savez), "pickled", id="pickle in npz"),
        pytest.param(encode_numpy(MASK)[:999], "truncated", id="truncated npy"),
        pytest.param(encode_numpy(MASK)[:40], "truncated", id="truncated npy header"),
        pytest.param(encode_numpy(MASK, np.savez)[:999], "truncated", id="truncated npz"),
        pytest.param(encode_numpy(MASK.ravel()), r"shape \(76800,\)", id="1 dimension"),
        pytest.param(encode_numpy(np.zeros((2, 2, 9, 9))), "2 or 3 dimensions", id="4 dimensions"),
        pytest.param(encode_numpy(np.zeros((0, 9))), "no pixel", id="no pixel"),
        pytest.param(encode_numpy(MASK.astype(complex)), "complex128", id="complex"),
        pytest.param(encode_pages([MASK[::2, ::2], MASK]), "different sizes", id="page sizes"),
    ],
)
def test_invalid_mask_is_skipped_with_its_path_and_cause(tmp_path, content, cause):
    result = propose(tmp_path, mask=content)
    assert isinstance(result, SkippedFile)
    assert re.match(f"{re.escape(str(tmp_path / 'mask'))}: .*{cause}", result.message)


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "TIFF", "BMP", "WEBP", "PPM", "NPY", "NPZ"])
@pytest.mark.filterwarnings("ignore")
def test_corrupt_bytes_never_raise(tmp_path, image_format):
    pixels = make_mask([4, 4, 12, 9], size=(32, 24))
    if image_format.startswith("NP"):
        data = encode_numpy(pixels, np.save if image_format == "NPY" else np.savez_compressed)
    else:
        data = encode_pillow(pixels, image_format)
    generator, skipped_count = np.random.default_rng(0), 0
    for _ in range(60):
        corrupt = bytearray(data)
        corrupt[generator.integers(min(len(data), 200))] = generator.integers(256)
        result = propose(tmp_path, mask=bytes(corrupt), size=(32, 24))
        skipped_count += isinstance(result, SkippedFile)
    assert skipped_count


_MEMORY_SCRIPT = """
import resource, sys
from rcod_data.masks.proposals import MaskOptions, MaskPaths, propose_boxes

propose_boxes(MaskPaths("a.jpg", "mask"), MaskOptions())  # loads everything that is loaded lazily
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for extra in map(int, sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_AS, (used + extra, resource.RLIM_INFINITY))
    result = propose_boxes(MaskPaths("large.jpg", "large.png"), MaskOptions())
    print(getattr(result, "message", None) or result.objects[0].box.to_coco())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_large_mask_needs_under_10_bytes_per_pixel_and_is_skipped_without_them(tmp_path):
    size = 6000, 4000
    assert get_boxes(propose(tmp_path, mask=MASK)) == [BOX]
    mask = Image.new("RGBA", size, (68, 1, 84, 255))
    mask.paste((253, 231, 36, 255), (500, 500, 5500, 3500))
    save_image(tmp_path / "large.png", mask, compress_level=1)
    save_image(tmp_path / "large.jpg", Image.new("L", size))
    limits = (str(factor * size[0] * size[1]) for factor in (2, 10))
    command = [sys.executable, "-c", _MEMORY_SCRIPT, *limits]
    environment = {**os.environ, "OPENCV_FOR_THREADS_NUM": "1"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.startswith("large.png: does not fit in the free memory")
    assert output.endswith("[500, 500, 5000, 3000]\n")
