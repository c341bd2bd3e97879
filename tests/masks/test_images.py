"""Image headers and pixels, and the alignment of a mask with its image."""

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import make_mask, save_image
from mask_factory import encode_pillow, get_boxes, get_flag_kinds, propose
from rcod_data.errors import RcodError
from rcod_data.io.images import ImageHeader, load_image, materialize_image, read_header

SIZE = 160, 120
MASK = make_mask([40, 24, 64, 48], size=SIZE)
UPRIGHT_MASKS = {5: MASK.T, 6: np.rot90(MASK, -1), 7: MASK[::-1, ::-1].T, 8: np.rot90(MASK)}


def make_exif(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"icc_profile": bytes(30_000)}),
        ("JPEG", "RGB", {"exif": make_exif(1)}),
        *((name, "RGB", {}) for name in ("PNG", "AVIF", "WEBP", "JPEG2000", "TGA", "QOI", "PPM")),
        ("PPM", "L", {}),
        ("GIF", "P", {}),
    ],
)
def test_image_is_recognised_by_content(tmp_path, image_format, mode, options):
    image = Image.new("RGB", SIZE, "olive").convert(mode)
    path = save_image(tmp_path / "a.heic", image, format=image_format, **options)
    assert read_header(path) == ImageHeader(*SIZE, 1, mode)
    assert load_image(path).size == SIZE


@pytest.mark.parametrize(
    ("name", "image_format", "suffix", "is_copied"),
    [
        ("a.heic", "JPEG", ".jpg", True),
        ("a", "JPEG", ".jpg", True),
        ("a.JPG", "PNG", ".jpg", True),
        ("a.image", "AVIF", ".png", False),
        ("a.gif", "GIF", ".png", False),
    ],
)
def test_image_is_converted_only_if_its_content_needs_it(
    tmp_path, name, image_format, suffix, is_copied
):
    source, target = save_image(tmp_path / name, MASK, format=image_format), tmp_path / f"b{suffix}"
    materialize_image(source, target)
    assert (target.read_bytes() == source.read_bytes()) == is_copied
    assert is_copied or target.read_bytes().startswith(b"\x89PNG")


def test_exif_after_a_long_segment_is_found(tmp_path):
    data = encode_pillow(MASK, "JPEG", exif=make_exif(6))
    comment = b"\xff\xfe" + (20_002).to_bytes(2) + b"x" * 20_000
    (tmp_path / "a.jpg").write_bytes(data[:2] + comment + data[2:])
    assert read_header(tmp_path / "a.jpg") == ImageHeader(120, 160, 6, "L")


def test_trailing_bytes_are_accepted_and_truncation_is_not(tmp_path):
    path, data = tmp_path / "a.jpg", encode_pillow(MASK, "JPEG")
    path.write_bytes(data + b"camera notes" * 500)
    assert read_header(path).width == 160
    path.write_bytes(data[:-100])
    with pytest.raises(RcodError, match=r"a\.jpg: .*truncated"):
        read_header(path)


def test_thumbnail_of_a_raw_file_is_not_taken_for_the_image(tmp_path):
    with pytest.raises(RcodError, match="unsupported format DNG"):
        read_header(save_image(tmp_path / "a.dng", MASK, format="TIFF"))


@pytest.mark.parametrize(
    ("dtype", "white"),
    [(np.float32, 1), (np.float32, 255), (np.int32, 255), (np.uint16, 4095), (np.uint16, 65535)],
)
def test_deep_image_keeps_its_brightness(tmp_path, dtype, white):
    path = save_image(tmp_path / "a.tif", (np.array([[0, 0.2, 0.8]]) * white).astype(dtype))
    assert np.asarray(load_image(path))[0, :, 0].tolist() == [0, 51, 204]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", UPRIGHT_MASKS)
def test_mask_of_a_rotated_image_is_aligned_in_either_orientation(
    tmp_path, image_format, orientation
):
    path = save_image(tmp_path / "a.jpg", MASK, format=image_format, exif=make_exif(orientation))
    expected = list(cv2.boundingRect((np.asarray(load_image(path))[..., 0] > 127).view(np.uint8)))
    assert expected == list(cv2.boundingRect(UPRIGHT_MASKS[orientation].copy()))
    tagged = (encode_pillow(MASK, name, exif=make_exif(orientation)) for name in ("PNG", "TIFF"))
    for content in (MASK, UPRIGHT_MASKS[orientation].copy(), *tagged):
        analysis = propose(tmp_path, instances=content)
        assert (get_boxes(analysis), analysis.flags, analysis.rotated) == ([expected], (), True)


@pytest.mark.parametrize(("image_orientation", "mask_orientation"), [(3, 1), (2, 1), (1, 3)])
def test_orientation_that_sizes_cannot_confirm_is_flagged(
    tmp_path, image_orientation, mask_orientation
):
    save_image(tmp_path / "a.jpg", MASK, exif=make_exif(image_orientation))
    analysis = propose(tmp_path, instances=encode_pillow(MASK, exif=make_exif(mask_orientation)))
    assert get_flag_kinds(analysis) == {"mask may be rotated"}


@pytest.mark.parametrize(
    ("image_size", "mask_size", "expected"),
    [
        ((321, 240), (160, 120), [100, 100, 101, 100]),
        ((700, 370), (702, 370), [50, 50, 50, 50]),
        ((400, 400), (405, 403), [49, 50, 50, 49]),
        ((400, 300), (384, 300), [52, 50, 52, 50]),
        ((110, 110), (104, 112), [53, 49, 53, 49]),
    ],
)
def test_mask_of_another_size_is_scaled_and_flagged(tmp_path, image_size, mask_size, expected):
    analysis = propose(tmp_path, mask=make_mask([50, 50, 50, 50], size=mask_size), size=image_size)
    assert get_boxes(analysis) == [expected]
    assert get_flag_kinds(analysis) == {"mask scaled to the photo"}
