"""A binary mask gives the same boxes however it was saved, and loses no object silently."""

import cv2
import numpy as np
import pytest
from PIL import Image

from mask_factory import (
    FIRST,
    SECOND,
    add_frame,
    add_outline,
    assert_boxes_close,
    build_png,
    draw_ellipses,
    draw_regions,
    encode_matplotlib,
    encode_numpy,
    encode_opencv,
    encode_pages,
    encode_pillow,
    encode_tifffile,
    get_boxes,
    get_flag_kinds,
    make_noise,
    make_palette_image,
    map_ids,
    propose,
    recompress,
    resample,
)

IDS = draw_ellipses(FIRST, SECOND)
IS_SET = IDS > 0
MASK = map_ids(IS_SET, [0, 255])
BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (220, 20, 60)


def blur(pixels, sigma):
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def colour(*values):
    return map_ids(IS_SET, values)


def encode_packed_gray(depth):
    bits = np.unpackbits(MASK[..., None], axis=2)[..., :depth].reshape(len(MASK), -1)
    rows = np.pad(np.packbits(bits, axis=1), ((0, 0), (1, 0)))
    return build_png(*MASK.shape[::-1], depth, 0, rows.tobytes())


EXACT_VARIANTS = {
    "pillow": lambda: MASK,
    "pillow optimized": lambda: encode_pillow(MASK, optimize=True),
    "opencv": lambda: encode_opencv(MASK),
    "opencv bgr": lambda: encode_opencv(colour(BLACK, WHITE)),
    "opencv bilevel": lambda: encode_opencv(MASK, ".png", cv2.IMWRITE_PNG_BILEVEL, 1),
    "0 and 1": lambda: colour(0, 1),
    "0 and 1 rgb": lambda: colour(BLACK, (1, 1, 1)),
    "1 and 2": lambda: colour(1, 2),
    "gray background": lambda: colour(16, 235),
    "gray on white": lambda: colour(255, 128),
    "1-bit": lambda: Image.fromarray(IS_SET),
    "2-bit": lambda: encode_packed_gray(2),
    "4-bit": lambda: encode_packed_gray(4),
    "16-bit": lambda: IS_SET * np.uint16(65535),
    "16-bit 0 and 1": lambda: IS_SET.astype(np.uint16),
    "16-bit rgb 0 and 1": lambda: encode_opencv(map_ids(IS_SET, [BLACK, (1, 1, 1)], np.uint16)),
    "16-bit red": lambda: encode_opencv(map_ids(IS_SET, [BLACK, (0, 0, 65535)], np.uint16)),
    "darkest blue": lambda: colour(BLACK, (0, 0, 1)),
    "red on white": lambda: colour(WHITE, RED),
    "red on green": lambda: colour((0, 255, 0), RED),
    "palette": lambda: make_palette_image(IS_SET, [BLACK, (128, 0, 0)]),
    "palette reversed": lambda: make_palette_image(~IS_SET, [WHITE, BLACK]),
    "palette long": lambda: make_palette_image(IS_SET * 200, [BLACK] + [(9, 90, 9)] * 255),
    "palette all black": lambda: make_palette_image(IS_SET, [BLACK] * 256),
    "palette without black": lambda: make_palette_image(IS_SET, [WHITE, RED]),
    "palette transparent 0": lambda: make_palette_image(IS_SET, [WHITE, BLACK], transparency=0),
    "palette transparent 1": lambda: make_palette_image(~IS_SET, [BLACK, WHITE], transparency=1),
    "palette bmp": lambda: encode_pillow(make_palette_image(~IS_SET, [RED, BLACK]), "BMP"),
    "palette tiff": lambda: encode_pillow(make_palette_image(~IS_SET, [RED, BLACK]), "TIFF"),
    "gray transparent white": lambda: encode_pillow(255 - MASK, transparency=255),
    "rgba opaque": lambda: colour((*BLACK, 255), (*WHITE, 255)),
    "rgba all transparent": lambda: colour((*BLACK, 0), (*WHITE, 0)),
    "rgba black in alpha": lambda: colour((*BLACK, 0), (*BLACK, 255)),
    "rgba white in alpha": lambda: colour((*WHITE, 0), (*WHITE, 255)),
    "rgba translucent": lambda: colour((*BLACK, 0), (*RED, 90)),
    "rgba overlay": lambda: colour((*BLACK, 60), (*RED, 200)),
    "rgba nearly opaque": lambda: draw_regions(
        colour((*BLACK, 255), (*WHITE, 255)), [0, 0, 9, 9], (0, 0, 0, 254)
    ),
    "rgba margin": lambda: add_frame(colour((*BLACK, 255), (*WHITE, 255)), 0, 12),
    "rgba cut-out": lambda: np.dstack((make_noise(90, (*MASK.shape, 3)), MASK)),
    "rgba smooth cut-out": lambda: np.dstack((blur(make_noise(90, (*MASK.shape, 3)), 4), MASK)),
    "gray with alpha": lambda: np.dstack((MASK * 0, MASK)),
    "matplotlib": lambda: encode_matplotlib(IS_SET),
    "matplotlib gray": lambda: encode_matplotlib(IS_SET, cmap="gray"),
    "matplotlib jet": lambda: encode_matplotlib(IS_SET, cmap="jet"),
    "frame": lambda: add_frame(MASK, 255),
    "frame of 3 pixels": lambda: add_frame(MASK, 255, 3),
    "frame around red": lambda: add_frame(colour(BLACK, RED), 255),
    "frame on white": lambda: add_frame(colour(WHITE, RED), 0),
    "line on one edge": lambda: draw_regions(MASK, [0, 239, 320, 1], 255),
    "void border": lambda: add_outline(colour(0, 1), 255, 4),
    "dark stray pixels": lambda: draw_regions(MASK, [160, 20, 2, 2], 3),
    "bmp": lambda: encode_pillow(MASK, "BMP"),
    "gif": lambda: encode_pillow(MASK, "GIF"),
    "gif 0 and 1": lambda: encode_pillow(colour(0, 1), "GIF"),
    "gif transparent": lambda: encode_pillow(colour((*BLACK, 0), (*RED, 255)), "GIF"),
    "pgm": lambda: encode_pillow(MASK, "PPM"),
    "pbm": lambda: encode_pillow(Image.fromarray(IS_SET), "PPM"),
    "tga": lambda: encode_pillow(MASK, "TGA"),
    "jpeg 2000": lambda: encode_pillow(MASK, "JPEG2000"),
    "webp lossless": lambda: encode_pillow(colour(0, 1), "WEBP", lossless=True),
    "tiff": lambda: encode_pillow(MASK, "TIFF", compression="tiff_lzw"),
    "tiff fax": lambda: encode_pillow(Image.fromarray(IS_SET), "TIFF", compression="group4"),
    "tiff 300": lambda: encode_pillow(IS_SET * np.uint16(300), "TIFF"),
    "tiff with thumbnail": lambda: encode_pages([MASK, MASK[::4, ::4]]),
    "tiff -1 and 1": lambda: encode_tifffile(map_ids(IS_SET, [-1, 1], np.int16)),
    "tiff int8": lambda: encode_tifffile(map_ids(IS_SET, [-1, 1], np.int8)),
    "tiff nan": lambda: encode_tifffile(map_ids(IS_SET, [np.nan, 1], np.float32)),
    **{
        f"tiff {dtype}": lambda dtype=dtype: encode_tifffile(IS_SET.astype(dtype))
        for dtype in ("bool", "uint32", "int64", "float32", "float64")
    },
    **{
        f"npy {dtype}": lambda dtype=dtype: encode_numpy(IS_SET.astype(dtype))
        for dtype in ("bool", "uint8", "int64", ">i4", "float16", "float64")
    },
    "npy -1 and 0": lambda: encode_numpy(map_ids(IS_SET, [-1, 0], int)),
    "npy fortran order": lambda: encode_numpy(np.asfortranarray(MASK)),
    "npy batch": lambda: encode_numpy(IS_SET[None, None]),
    "npy channel": lambda: encode_numpy(MASK[..., None]),
    "npy rgb": lambda: encode_numpy(colour(BLACK, RED)),
    "npy replicated": lambda: encode_numpy(np.dstack([IS_SET] * 3).astype(np.float32)),
    "npy logits": lambda: encode_numpy(map_ids(IS_SET, [-12.5, 0.5], float) + (IDS == 1) * 9),
    "npy one-hot": lambda: encode_numpy(np.stack((~IS_SET, IS_SET))),
    "npz": lambda: encode_numpy(IS_SET, np.savez_compressed),
}

SOFT_VARIANTS = {
    **{f"blur {sigma}": lambda sigma=sigma: blur(MASK, sigma) for sigma in (0.5, 1, 2, 5, 8)},
    **{
        f"{method.name} {scale}": lambda method=method, scale=scale: resample(MASK, method, scale)
        for method in (Image.Resampling.BILINEAR, Image.Resampling.LANCZOS)
        for scale in (0.5, 1.7)
    },
    **{
        f"jpeg {quality}": lambda quality=quality: encode_pillow(MASK, "JPEG", quality=quality)
        for quality in (10, 30, 75, 95, 100)
    },
    **{
        f"jpeg {quality} as png": lambda quality=quality: recompress(MASK, quality=quality)
        for quality in (30, 75, 95, 100)
    },
    "jpeg resized": lambda: resample(recompress(MASK, quality=60), Image.Resampling.BICUBIC),
    "jpeg blue": lambda: encode_pillow(colour(BLACK, (0, 0, 255)), "JPEG"),
    "jpeg maroon": lambda: encode_pillow(colour(BLACK, (128, 0, 0)), "JPEG"),
    "jpeg red as png": lambda: recompress(colour(BLACK, RED)),
    "jpeg red on white": lambda: encode_pillow(colour(WHITE, RED), "JPEG"),
    "jpeg cmyk": lambda: encode_pillow(Image.fromarray(MASK).convert("CMYK"), "JPEG"),
    "jpeg matplotlib": lambda: encode_matplotlib(IS_SET, format="jpg"),
    "jpeg frame": lambda: encode_pillow(add_frame(MASK, 255), "JPEG"),
    "jpeg in tiff": lambda: encode_pillow(MASK, "TIFF", compression="jpeg"),
    "webp": lambda: encode_pillow(MASK, "WEBP"),
    "webp red": lambda: encode_pillow(colour(BLACK, RED), "WEBP", quality=50),
    "webp alpha": lambda: encode_pillow(colour((*BLACK, 0), (*BLACK, 255)), "WEBP"),
    "webp as png": lambda: recompress(MASK, "WEBP"),
    "avif": lambda: encode_pillow(MASK, "AVIF", speed=10),
    "noisy background": lambda: np.maximum(MASK, make_noise(2)),
    "very noisy background": lambda: np.maximum(MASK, make_noise(12)),
    "blur on gray": lambda: blur(colour(30, 230), 2),
    "blur red on white": lambda: blur(colour(WHITE, RED), 1),
    "blur in alpha": lambda: np.dstack((colour(RED, RED), blur(MASK, 2))),
    "blur premultiplied": lambda: blur(colour((*BLACK, 0), (*WHITE, 255)), 1),
    "blur 16-bit": lambda: blur(IS_SET * np.uint16(65535), 2),
    "blur matplotlib": lambda: encode_matplotlib(blur(MASK, 1)),
    "blur gif": lambda: encode_pillow(blur(MASK, 2), "GIF"),
    "blur quantized": lambda: Image.fromarray(blur(colour(BLACK, WHITE), 2)).quantize(8),
    "blur enlarged": lambda: blur(MASK[::2, ::2], 0.7).repeat(2, 0).repeat(2, 1),
    "probabilities": lambda: encode_numpy(blur(IS_SET * 0.97 + 0.01, 2)),
}


@pytest.mark.parametrize("variant", EXACT_VARIANTS)
def test_every_encoding_gives_the_same_boxes_and_fingerprint(tmp_path, variant):
    analysis = propose(tmp_path, mask=EXACT_VARIANTS[variant]())
    assert (get_boxes(analysis), get_flag_kinds(analysis)) == ([FIRST, SECOND], set())
    assert analysis.mask_fingerprint == propose(tmp_path, mask=MASK).mask_fingerprint


@pytest.mark.parametrize("variant", SOFT_VARIANTS)
def test_soft_edges_and_compression_move_boxes_by_at_most_3_pixels(tmp_path, variant):
    analysis = propose(tmp_path, mask=SOFT_VARIANTS[variant]())
    assert_boxes_close(analysis, [FIRST, SECOND], tolerance=3)
    assert not get_flag_kinds(analysis)


DARK_VARIANTS = {
    "flat": lambda: map_ids(IDS, [0, 255, 100]),
    "flat 255 and 1": lambda: map_ids(IDS, [0, 255, 1]),
    "blurred": lambda: blur(map_ids(IDS, [0, 255, 100]), 3),
    "blurred just above half": lambda: blur(map_ids(IDS, [0, 255, 132]), 4),
    "blurred and very dark": lambda: blur(map_ids(IDS, [0, 255, 20]), 1),
    "resampled": lambda: resample(map_ids(IDS, [0, 255, 100]), Image.Resampling.BILINEAR),
    "resampled ids": lambda: resample(map_ids(IDS, [0, 1, 3]), Image.Resampling.BILINEAR),
    "jpeg": lambda: encode_pillow(map_ids(IDS, [0, 255, 60]), "JPEG"),
    "jpeg green and red": lambda: encode_pillow(
        map_ids(IDS, [BLACK, (0, 255, 0), (255, 0, 0)]), "JPEG"
    ),
    "jpeg white and navy": lambda: encode_pillow(map_ids(IDS, [BLACK, WHITE, (0, 0, 100)]), "JPEG"),
    "jpeg 0 and 1": lambda: encode_pillow(colour(0, 1), "JPEG", quality=95),
    "jpeg 0 and 20": lambda: encode_pillow(colour(0, 20), "JPEG"),
    "noisy": lambda: np.maximum(map_ids(IDS, [0, 255, 70]), make_noise(6)),
    "alpha": lambda: np.dstack((MASK * 0, blur(map_ids(IDS, [0, 255, 80]), 1))),
    "alpha of two colours": lambda: map_ids(IDS, [(*BLACK, 0), (*RED, 255), (*WHITE, 80)]),
    "probabilities": lambda: encode_numpy(blur(map_ids(IDS, [0, 0.9, 0.3], float), 2)),
}


@pytest.mark.parametrize("variant", DARK_VARIANTS)
def test_darker_object_is_boxed_and_flagged(tmp_path, variant):
    analysis = propose(tmp_path, mask=DARK_VARIANTS[variant]())
    assert_boxes_close(analysis, [FIRST, SECOND], tolerance=4)
    assert get_flag_kinds(analysis) & {"faint region", "mask looks like a label map"}


@pytest.mark.parametrize(
    "mask",
    [
        resample(draw_regions(MASK, [200, 20, 60, 50], 1), Image.Resampling.BILINEAR),
        draw_regions(MASK, [250, 30, 4, 4], 100),
        np.maximum(MASK, (np.arange(320) * 60 // 320).astype(np.uint8)),
    ],
    ids=["nearly black", "tiny", "gradient"],
)
def test_faint_region_that_may_not_be_an_object_is_only_flagged(tmp_path, mask):
    analysis = propose(tmp_path, mask=mask)
    assert_boxes_close(analysis, [FIRST, SECOND], tolerance=1)
    assert get_flag_kinds(analysis) == {"faint region"}


@pytest.mark.parametrize("quality", [50, 85, 95])
def test_no_object_is_lost_at_any_level_around_the_threshold(tmp_path, quality):
    colours = [(0, 0, 255), (255, 0, 0), *[(0, level, 0) for level in range(104, 150, 4)]]
    for second_colour in colours:
        pixels = map_ids(IDS, [BLACK, (0, 255, 0), second_colour])
        analysis = propose(tmp_path, mask=encode_pillow(pixels, "JPEG", quality=quality))
        assert_boxes_close(analysis, [FIRST, SECOND], tolerance=4)


@pytest.mark.parametrize(("width", "sigma"), [(1, 1), (1, 2), (2, 2), (2, 4)])
@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_thin_soft_legs_are_inside_the_box(tmp_path, width, sigma, image_format):
    mask = draw_ellipses([120, 90, 80, 60]) * np.uint8(255)
    mask[120 : 120 + width, 40:280] = mask[30:210, 160 : 160 + width] = 255
    analysis = propose(tmp_path, mask=encode_pillow(blur(mask, sigma), image_format))
    assert_boxes_close(analysis, [[40, 30, 240, 180]], tolerance=4)
    assert "faint region" in get_flag_kinds(analysis)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(lambda: MASK * 0, id="pillow"),
        pytest.param(lambda: encode_opencv(MASK * 0), id="opencv"),
        pytest.param(lambda: colour(BLACK, BLACK), id="rgb"),
        pytest.param(lambda: colour((*BLACK, 255), (*BLACK, 255)), id="rgba opaque"),
        pytest.param(lambda: colour((*WHITE, 0), (*WHITE, 0)), id="rgba transparent"),
        pytest.param(lambda: add_frame(MASK * 0, 255), id="frame"),
        pytest.param(lambda: encode_matplotlib(MASK * 0), id="matplotlib"),
        pytest.param(lambda: encode_matplotlib(MASK * 0, format="jpg"), id="matplotlib jpeg"),
        pytest.param(lambda: encode_pillow(make_noise(3), "JPEG"), id="faint jpeg noise"),
        pytest.param(lambda: encode_pillow(make_noise(12), "JPEG"), id="jpeg noise"),
        pytest.param(lambda: encode_numpy(np.zeros((0, *MASK.shape), bool)), id="no layers"),
        pytest.param(lambda: encode_numpy(make_noise(3) / 7 - 20), id="negative logits"),
    ],
)
def test_empty_mask_has_no_box_and_no_flag(tmp_path, content):
    analysis = propose(tmp_path, mask=content())
    assert (get_boxes(analysis), analysis.flags) == ([], ())


@pytest.mark.parametrize("content", [make_noise(3), encode_numpy(make_noise(3) / 500)], ids=type)
def test_faint_noise_in_a_lossless_file_is_flagged(tmp_path, content):
    analysis = propose(tmp_path, mask=content)
    assert (get_boxes(analysis), get_flag_kinds(analysis)) == ([], {"mask is faint noise"})


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(lambda: 255 - MASK, id="gray"),
        pytest.param(lambda: colour(1, 0), id="0 and 1"),
        pytest.param(lambda: add_frame(255 - MASK, 0), id="black frame"),
        pytest.param(lambda: blur(255 - MASK, 2), id="blurred"),
        pytest.param(lambda: encode_pillow(255 - MASK, "JPEG"), id="jpeg"),
        pytest.param(lambda: encode_pillow(colour(WHITE, BLACK), "JPEG"), id="rgb jpeg"),
        pytest.param(lambda: colour((*WHITE, 255), (*BLACK, 255)), id="rgba"),
        pytest.param(lambda: colour((*BLACK, 255), (*BLACK, 0)), id="alpha"),
        pytest.param(lambda: make_palette_image(IS_SET, [WHITE, BLACK]), id="palette"),
        pytest.param(lambda: encode_matplotlib(~IS_SET), id="matplotlib"),
    ],
)
def test_inverted_mask_is_flagged_until_it_is_inverted(tmp_path, content):
    assert "mask looks inverted" in get_flag_kinds(propose(tmp_path, mask=content()))
    for invert in (True, "where needed"):
        analysis = propose(tmp_path, mask=content(), invert=invert)
        assert_boxes_close(analysis, [FIRST, SECOND], tolerance=2)
        assert not get_flag_kinds(analysis)


@pytest.mark.parametrize(("values", "border_value"), [((0, 255), 128), ((2, 1), 3)])
def test_trimap_is_boxed_without_its_border_and_flagged(tmp_path, values, border_value):
    trimap = map_ids(add_outline(IS_SET.astype(np.uint8), 2, 4), [*values, border_value])
    analysis = propose(tmp_path, mask=trimap)
    assert get_boxes(analysis) == [FIRST, SECOND]
    assert get_flag_kinds(analysis) == {"possible ignore region"}


def test_trace_of_an_object_in_a_jpeg_is_flagged(tmp_path):
    content = encode_pillow(draw_regions(MASK * 0, [50, 50, 6, 6], 1), "JPEG", quality=100)
    assert get_flag_kinds(propose(tmp_path, mask=content)) == {"mask is faint noise"}


def test_inversion_keeps_a_lighter_object(tmp_path):
    analysis = propose(tmp_path, mask=map_ids(IDS, [255, 0, 190]), invert=True)
    assert get_boxes(analysis) == [FIRST, SECOND]


def test_mask_that_fills_the_image_is_boxed_and_flagged(tmp_path):
    analysis = propose(tmp_path, mask=MASK * 0 + 255)
    assert get_boxes(analysis) == [[0, 0, 320, 240]]
    assert "mask looks inverted" in get_flag_kinds(analysis)


@pytest.mark.parametrize("box", [[0, 200, 320, 40], [1, 1, 318, 100], [0, 60, 320, 2]])
def test_object_along_an_edge_is_not_a_frame(tmp_path, box):
    assert get_boxes(propose(tmp_path, mask=draw_regions(MASK * 0, box, 255))) == [box]


def test_object_behind_a_frame_extends_to_the_edge(tmp_path):
    mask = add_frame(draw_regions(MASK * 0, [0, 50, 80, 60], 255), 255)
    assert get_boxes(propose(tmp_path, mask=mask)) == [[0, 50, 80, 60]]


def test_two_colours_that_share_the_border_are_flagged(tmp_path):
    mask = draw_regions(colour(WHITE, WHITE), [0, 0, 130, 240], RED)
    assert "ambiguous background" in get_flag_kinds(propose(tmp_path, mask=mask))
