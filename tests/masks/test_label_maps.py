"""Instance masks and semantic maps keep every id, and flag what cannot be trusted."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import regionprops

from helpers import make_mask
from mask_factory import (
    FIRST,
    SECOND,
    SIZE,
    VOC_PALETTE,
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
    make_palette_image,
    map_ids,
    propose,
    resample,
)

LEFT, RIGHT = [30, 40, 111, 101], [120, 90, 101, 111]  # their ellipses touch
IDS = draw_ellipses(LEFT, RIGHT)
BINARY = map_ids(IDS, [0, 255, 255])
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
LAYERS = [draw_ellipses(LEFT) > 0, draw_ellipses(RIGHT) > 0]


def number(values, dtype=np.uint16):
    return map_ids(IDS, values, dtype)


def colour(*values):
    return map_ids(IDS, values)


def add_inner_void(ids):
    """Return `ids` with 255 on both sides of every boundary, but not on the extreme pixels."""
    is_void = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    is_void[40:43] = is_void[138:141] = is_void[90:93] = is_void[198:201] = False
    is_void[:, 30:33] = is_void[:, 138:141] = is_void[:, 120:123] = is_void[:, 218:221] = False
    return np.where(is_void, np.uint8(255), ids)


LABEL_MAPS = {
    "gray": lambda: IDS,
    "opencv": lambda: encode_opencv(IDS),
    "spread": lambda: colour(0, 127, 255),
    "adjacent levels": lambda: colour(0, 254, 255),
    "16-bit": lambda: number([0, 26001, 26002]),
    "16-bit extremes": lambda: number([0, 1, 65534]),
    "16-bit 256 apart": lambda: number([0, 256, 512]),
    "16-bit rgb": lambda: encode_opencv(np.dstack([number([0, 1, 300])] * 3)),
    "32-bit": lambda: encode_tifffile(number([0, 7, 2_000_000_000], np.int32)),
    "32-bit unsigned": lambda: encode_tifffile(number([0, 7, 4_000_000_000], np.uint32)),
    "64-bit tiff": lambda: encode_tifffile(number([0, 1, 2], np.int64)),
    "64-bit npy": lambda: encode_numpy(number([0, 2**40, 2**40 + 1], np.int64)),
    "float": lambda: encode_tifffile(number([0, 1, 1000], np.float32)),
    "float normalized": lambda: encode_numpy(IDS / 2),
    "float normalized finely": lambda: encode_numpy(number([0, 299, 300], float) / 300),
    "background -1": lambda: encode_numpy(number([-1, 0, 1], int)),
    "background 1": lambda: colour(1, 2, 3),
    "background 255": lambda: colour(255, 1, 2),
    "cityscapes": lambda: draw_regions(
        draw_regions(number([7, 26000, 26001]), [0, 0, 320, 30], 23), [0, 225, 320, 15], 1
    ),
    "palette": lambda: make_palette_image(IDS, VOC_PALETTE),
    "palette of 2 bits": lambda: make_palette_image(IDS, [BLACK, RED, GREEN]),
    "palette with equal colours": lambda: make_palette_image(IDS, [BLACK, RED, RED]),
    "palette too short": lambda: build_png(
        *SIZE, 8, 3, np.pad(IDS, ((0, 0), (1, 0))), bytes(BLACK)
    ),
    "palette on white": lambda: make_palette_image(IDS, [WHITE, RED, GREEN]),
    "palette adaptive": lambda: Image.fromarray(colour(BLACK, RED, GREEN)).quantize(),
    "palette transparent": lambda: make_palette_image(IDS, [WHITE, BLACK, RED], transparency=0),
    "gif": lambda: encode_pillow(IDS, "GIF"),
    "webp lossless": lambda: encode_pillow(IDS, "WEBP", lossless=True),
    "rgb": lambda: colour(BLACK, RED, GREEN),
    "rgb panoptic": lambda: colour(BLACK, (1, 0, 0), (0, 1, 0)),
    "rgb with white": lambda: colour(BLACK, RED, WHITE),
    "rgb on white": lambda: colour(WHITE, RED, GREEN),
    "rgb on blue": lambda: colour((0, 0, 255), RED, GREEN),
    "rgba": lambda: colour((*BLACK, 0), (*RED, 255), (*GREEN, 255)),
    "rgba translucent": lambda: colour((*WHITE, 0), (*RED, 89), (*GREEN, 89)),
    "rgba with black": lambda: colour((*BLACK, 0), (*BLACK, 255), (*GREEN, 255)),
    "ids in alpha": lambda: colour((*BLACK, 0), (*BLACK, 1), (*BLACK, 2)),
    "matplotlib": lambda: encode_matplotlib(IDS),
    "matplotlib tab20": lambda: encode_matplotlib(IDS, cmap="tab20"),
    "void voc": lambda: make_palette_image(add_outline(IDS, 255, 5), VOC_PALETTE),
    "void voc as rgb": lambda: map_ids(add_outline(IDS, 255, 5), VOC_PALETTE),
    "void voc region": lambda: make_palette_image(
        draw_regions(IDS, [250, 20, 60, 60], 255), VOC_PALETTE
    ),
    "void voc as gray": lambda: make_palette_image(add_outline(IDS, 255, 5), VOC_PALETTE).convert(
        "L"
    ),
    "void gray": lambda: add_outline(IDS, 255, 5),
    "void of 1 pixel": lambda: add_outline(IDS, 255, 1),
    "void with a region": lambda: draw_regions(add_outline(IDS, 255, 3), [250, 20, 60, 60], 255),
    "void on both sides": lambda: add_inner_void(IDS),
    "void 16-bit": lambda: add_outline(number([0, 300, 301]), 65535, 3),
    "void -1": lambda: encode_numpy(add_outline(IDS.astype(int), -1, 3)),
    "void white": lambda: map_ids(add_outline(IDS, 3, 2), [BLACK, RED, GREEN, WHITE]),
    "frame": lambda: add_frame(IDS, 255),
    "frame with an id": lambda: add_frame(IDS, 1),
    "frame around colours": lambda: add_frame(colour(BLACK, RED, GREEN), 255),
    "frame on a colour": lambda: add_frame(colour((0, 0, 255), RED, GREEN), 255, 2),
    "stray pixel": lambda: draw_regions(IDS, [300, 9, 1, 1], 7),
    "stray on an edge": lambda: draw_regions(IDS, [85, 39, 2, 1], 7),
    "stray inside": lambda: draw_regions(IDS, [70, 80, 3, 3], 7),
    "stray of 16 pixels": lambda: draw_regions(IDS, [280, 9, 4, 4], 255),
    "strays scattered": lambda: np.where(np.arange(IDS.size).reshape(IDS.shape) % 997, IDS, 9),
    "tiff pages": lambda: encode_pages(LAYERS),
    "tiff pages with an empty one": lambda: encode_pages([IDS * 0, *LAYERS]),
    "tifffile bool stack": lambda: encode_tifffile(np.stack(LAYERS)),
    "tifffile int64 stack": lambda: encode_tifffile(np.stack(LAYERS).astype(np.int64)),
    "tifffile stack of 3": lambda: encode_tifffile(
        np.stack([*LAYERS, IDS * 0]) * np.uint8(255), photometric="rgb", planarconfig="separate"
    ),
    "gif frames": lambda: encode_pages([layer * np.uint8(255) for layer in LAYERS], "GIF"),
    "png frames": lambda: encode_pages([layer * np.uint8(255) for layer in LAYERS], "PNG"),
    "npy stack": lambda: encode_numpy(np.stack(LAYERS)),
    "npy stack of sam": lambda: encode_numpy(np.stack(LAYERS)[:, None]),
    "npy channels": lambda: encode_numpy(np.dstack(LAYERS)),
    "npy one-hot": lambda: encode_numpy(np.eye(3, dtype=np.uint8)[IDS]),
    "files": lambda: [layer * np.uint8(255) for layer in LAYERS],
    "files of two formats": lambda: [encode_numpy(LAYERS[0]), encode_matplotlib(LAYERS[1])],
}


@pytest.mark.parametrize("variant", LABEL_MAPS)
@pytest.mark.parametrize("has_binary_mask", [False, True])
def test_every_label_map_gives_one_box_per_instance(tmp_path, variant, has_binary_mask):
    mask = BINARY if has_binary_mask and "both sides" not in variant else None
    analysis = propose(tmp_path, mask=mask, instances=LABEL_MAPS[variant]())
    assert (get_boxes(analysis), analysis.flags) == ([LEFT, RIGHT], ())


@pytest.mark.parametrize("variant", ["gray", "spread", "rgb on white", "void voc", "matplotlib"])
def test_label_map_given_as_a_binary_mask_keeps_its_instances_and_is_flagged(tmp_path, variant):
    analysis = propose(tmp_path, mask=LABEL_MAPS[variant]())
    assert get_boxes(analysis) == [LEFT, RIGHT]
    assert get_flag_kinds(analysis) == {"mask looks like a label map"}


@pytest.mark.parametrize(
    ("count", "size", "pitch"), [(300, 9, 12), (25, 28, 28), (300, 12, 12), (400, 3, 5), (64, 4, 4)]
)
def test_any_number_of_ids_touching_or_not(tmp_path, count, size, pitch):
    column_count = 20 if count > 99 else int(count**0.5)
    cells = (divmod(index, column_count) for index in range(count))
    boxes = [[9 + column * pitch, 9 + row * pitch, size, size] for row, column in cells][:360]
    ids = np.zeros(SIZE[::-1], np.uint16)
    for value, (x, y, width, height) in enumerate(boxes, 1):
        ids[y : y + height, x : x + width] = value
    analysis = propose(tmp_path, instances=ids)
    assert (get_boxes(analysis), analysis.flags) == (sorted(boxes), ())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.integers(1, 2**31 - 1).filter(lambda value: value not in (255, 65535)),
        min_size=1,
        max_size=12,
        unique=True,
    ),
    st.integers(0, 2**32 - 1),
)
def test_boxes_equal_those_of_scikit_image(tmp_path_factory, values, seed):
    generator = np.random.default_rng(seed)
    cells = generator.integers(0, len(values) + 1, (5, 7)).repeat(9, 0).repeat(9, 1)
    ranks = np.pad(cells, ((7, 8), (8, 9)))
    content = encode_numpy(np.array([0, *values])[ranks])
    analysis = propose(tmp_path_factory.mktemp("ids"), instances=content, size=(80, 60))
    extents = (region.bbox for region in regionprops(ranks))
    assert get_boxes(analysis) == sorted([x0, y0, x1 - x0, y1 - y0] for y0, x0, y1, x1 in extents)


def test_thin_and_nested_instances_are_kept(tmp_path):
    inner, line = [60, 70, 30, 30], [10, 110, 250, 1]
    analysis = propose(tmp_path, instances=draw_regions(draw_regions(IDS, inner, 3), line, 4))
    assert (get_boxes(analysis), analysis.flags) == (sorted([LEFT, RIGHT, inner, line]), ())


def test_thin_instances_side_by_side_are_not_a_soft_edge(tmp_path):
    ids = IDS * 0
    for value in (1, 2, 3):
        cv2.line(ids, (20 + 8 * value, 20), (200 + 8 * value, 200), value, 6)
    analysis = propose(tmp_path, instances=ids)
    assert (len(analysis.objects), analysis.flags) == (3, ())


def test_instance_255_around_another_is_not_void(tmp_path):
    inner = [65, 70, 30, 30]
    analysis = propose(tmp_path, instances=draw_regions(colour(0, 255, 85), inner, 170))
    assert (get_boxes(analysis), analysis.flags) == (sorted([LEFT, RIGHT, inner]), ())


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (colour(0, 1, 255), "possible ignore region"),
        (add_outline(IDS, 9, 3), "possible ignore region"),
        (add_frame(IDS, 255, 12), "possible ignore region"),
        (colour(WHITE, BLACK, RED), "ambiguous background"),
        (colour(255, 0, 1), "ambiguous background"),
    ],
    ids=["solid 255", "outline of 9", "wide margin", "black on white", "id 0 on 255"],
)
def test_ambiguous_value_is_boxed_and_flagged(tmp_path, content, kind):
    analysis = propose(tmp_path, instances=content)
    assert (get_boxes(analysis), get_flag_kinds(analysis)) == ([LEFT, RIGHT], {kind})


def test_map_without_background_keeps_every_id_and_is_flagged(tmp_path):
    ids = np.arange(1, 13, dtype=np.uint8).reshape(3, 4).repeat(80, 0).repeat(80, 1)
    analysis = propose(tmp_path, instances=ids)
    assert (len(analysis.objects), get_flag_kinds(analysis)) == (12, {"ambiguous background"})


def test_only_a_stray_pixel_gives_no_box_and_a_flag(tmp_path):
    analysis = propose(tmp_path, instances=draw_regions(IDS * 0, [9, 9, 1, 2], 1))
    assert (get_boxes(analysis), get_flag_kinds(analysis)) == ([], {"only specks"})


SEPARATE_IDS = draw_ellipses(FIRST, SECOND)
SOFT_LABEL_MAPS = {
    "blurred": lambda: cv2.GaussianBlur(map_ids(SEPARATE_IDS, [0, 255, 255]), (0, 0), 1),
    "bilinear": lambda: resample(map_ids(SEPARATE_IDS, [0, 100, 200]), Image.Resampling.BILINEAR),
    "bilinear ids": lambda: resample(SEPARATE_IDS, Image.Resampling.BILINEAR, 0.5),
    "bilinear ids enlarged": lambda: cv2.resize(SEPARATE_IDS[::4, ::4], SIZE),
    "bicubic colours": lambda: resample(map_ids(SEPARATE_IDS, [BLACK, RED, GREEN]), 3),
    "jpeg": lambda: encode_pillow(map_ids(SEPARATE_IDS, [BLACK, RED, GREEN]), "JPEG"),
    "jpeg ids": lambda: encode_pillow(SEPARATE_IDS, "JPEG", quality=100),
    "shaded": lambda: ((SEPARATE_IDS > 0) * (90 + np.arange(320) // 2)).astype(np.uint8),
    "antialiased and enlarged": lambda: cv2.resize(
        cv2.resize(map_ids(SEPARATE_IDS, [0, 255, 255]), (80, 60), interpolation=cv2.INTER_AREA),
        SIZE,
        interpolation=cv2.INTER_NEAREST,
    ),
}


@pytest.mark.parametrize("variant", SOFT_LABEL_MAPS)
def test_soft_label_map_is_flagged_and_read_as_a_binary_mask(tmp_path, variant):
    content = SOFT_LABEL_MAPS[variant]()
    analysis = propose(tmp_path, instances=content)
    assert "implausible instance mask" in get_flag_kinds(analysis)
    assert_boxes_close(analysis, [FIRST, SECOND], tolerance=6)
    analysis = propose(tmp_path, mask=map_ids(SEPARATE_IDS, [0, 255, 255]), instances=content)
    assert get_boxes(analysis) == [FIRST, SECOND]


def test_empty_label_map_falls_back_to_the_binary_mask(tmp_path):
    analysis = propose(tmp_path, mask=draw_regions(IDS * 0, FIRST, 255), instances=IDS * 0)
    assert (get_boxes(analysis), get_flag_kinds(analysis)) == ([FIRST], {"instance mask disagrees"})


def test_label_map_that_lacks_an_object_is_flagged(tmp_path):
    analysis = propose(tmp_path, mask=draw_regions(BINARY, [280, 20, 8, 8], 255), instances=IDS)
    assert get_flag_kinds(analysis) == {"instance mask disagrees"}


FISH = [20, 30, 80, 40], [130, 100, 80, 40], [230, 170, 70, 40]


@pytest.mark.parametrize(
    "ids",
    [
        draw_ellipses(*FISH) > 0,
        make_mask([5, 5, 30, 30], [90, 20, 30, 30], size=SIZE),
        draw_regions(draw_ellipses(FISH[0]), [300, 200, 1, 1], 1),
    ],
    ids=["three fish", "two squares", "distant pixel"],
)
@pytest.mark.parametrize("has_binary_mask", [False, True])
def test_instance_with_distant_components_is_one_flagged_box(tmp_path, ids, has_binary_mask):
    ids = ids.astype(np.uint8)
    analysis = propose(tmp_path, mask=ids if has_binary_mask else None, instances=ids)
    assert (len(analysis.objects), get_flag_kinds(analysis)) == (1, {"instance far apart"})


def test_occluded_instance_is_not_flagged(tmp_path):
    analysis = propose(tmp_path, instances=draw_regions(draw_ellipses(FIRST), [70, 0, 8, 240], 0))
    assert (get_boxes(analysis), analysis.flags) == ([FIRST], ())


def test_group_none_boxes_each_component_of_the_binary_mask(tmp_path):
    analysis = propose(tmp_path, mask=BINARY, instances=IDS, group="none")
    assert get_boxes(analysis) == [[30, 40, 191, 161]]


def get_class_boxes(analysis):
    return sorted((proposal.class_value, proposal.box.to_coco()) for proposal in analysis.objects)


CLASSES = map_ids(draw_ellipses(*FISH), [0, 2, 1, 2])


@pytest.mark.parametrize(
    ("content", "values"),
    [
        pytest.param(lambda: CLASSES, (1, 2), id="gray"),
        pytest.param(lambda: np.dstack([CLASSES] * 3), (1, 2), id="gray as rgb"),
        pytest.param(lambda: encode_pillow(CLASSES * 7, "GIF"), (7, 14), id="gif"),
        pytest.param(lambda: map_ids(CLASSES, [0, 255, 800], np.uint16), (255, 800), id="16-bit"),
        pytest.param(lambda: encode_numpy(np.eye(3, dtype=bool)[CLASSES]), (1, 2), id="one-hot"),
        pytest.param(
            lambda: make_palette_image(add_outline(CLASSES, 255, 3), VOC_PALETTE), (1, 2), id="voc"
        ),
        pytest.param(
            lambda: make_palette_image(CLASSES, [RED, BLACK, GREEN]), (1, 2), id="black class"
        ),
        pytest.param(
            lambda: make_palette_image(CLASSES, [WHITE, RED, GREEN]), (1, 2), id="on white"
        ),
        pytest.param(
            lambda: draw_regions(CLASSES, [200, 0, 120, 80], 255), (1, 2), id="ignore region"
        ),
        pytest.param(
            lambda: encode_numpy(add_outline(CLASSES.astype(int), -1, 2)), (1, 2), id="void -1"
        ),
        pytest.param(lambda: draw_regions(CLASSES, [300, 9, 2, 1], 5), (1, 2), id="stray"),
        pytest.param(lambda: map_ids(CLASSES, [WHITE, GREEN, RED]), (0x00FF00, 0xFF0000), id="rgb"),
    ],
)
def test_semantic_map_gives_one_box_per_object_of_each_class(tmp_path, content, values):
    analysis = propose(tmp_path, semantic=content())
    expected = [(values[0], FISH[1]), (values[1], FISH[0]), (values[1], FISH[2])]
    assert (get_class_boxes(analysis), get_flag_kinds(analysis)) == (expected, set())


def test_pure_blue_class_is_not_void(tmp_path):
    analysis = propose(tmp_path, semantic=map_ids(draw_ellipses(FIRST), [BLACK, (0, 0, 255)]))
    assert get_class_boxes(analysis) == [(0x0000FF, FIRST)]


def test_semantic_map_given_as_a_binary_mask_is_grouped_and_flagged(tmp_path):
    analysis = propose(tmp_path, mask=CLASSES)
    assert get_boxes(analysis) == list(FISH)
    assert get_flag_kinds(analysis) == {"mask looks like a label map"}


def test_255_is_a_class_if_it_has_a_name(tmp_path):
    content = map_ids(SEPARATE_IDS, [0, 128, 255])
    analysis = propose(tmp_path, semantic=content, class_values=frozenset({128, 255}))
    assert get_class_boxes(analysis) == [(128, FIRST), (255, SECOND)]


def test_class_that_covers_the_border_is_not_the_background(tmp_path):
    analysis = propose(tmp_path, semantic=map_ids(draw_ellipses(FIRST), [4, 9]))
    assert get_class_boxes(analysis) == [(4, [0, 0, *SIZE]), (9, FIRST)]


def test_instances_take_the_class_beneath_them(tmp_path):
    analysis = propose(tmp_path, instances=IDS, semantic=colour(0, 7, 7))
    assert (get_class_boxes(analysis), analysis.flags) == ([(7, LEFT), (7, RIGHT)], ())


def test_changing_only_a_class_changes_the_fingerprint(tmp_path):
    first, second = (propose(tmp_path, semantic=CLASSES * factor) for factor in (1, 2))
    assert first.mask_fingerprint != second.mask_fingerprint


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (BINARY, "only void"),
        (encode_pillow(CLASSES * 100, "JPEG"), "implausible semantic map"),
        (resample(CLASSES * 5, Image.Resampling.BILINEAR), "implausible semantic map"),
    ],
    ids=["binary", "jpeg", "bilinear"],
)
def test_unusable_semantic_map_is_flagged(tmp_path, content, kind):
    assert kind in get_flag_kinds(propose(tmp_path, semantic=content))


def make_random_mask(generator):
    """Return the content of a small mask file with random shapes, values and encoding."""
    height, width = generator.choice([1, 2, 3, 4, 7, 20, 41], 2).tolist()
    ids = np.zeros((height, width), np.uint8)
    for value in range(1, generator.integers(1, 5)):
        x, y = generator.integers(width), generator.integers(height)
        ids = draw_regions(ids, [x, y, *generator.integers(1, 30, 2)], value)
    ids = np.where(generator.random(ids.shape) < generator.choice([0, 0, 0.02, 0.5]), 4, ids)
    levels = generator.choice([0, 0, 0, 1, 2, 100, 220, 255], (5, generator.choice([1, 2, 3, 4])))
    pixels = map_ids(ids, levels.squeeze())
    if generator.random() < 0.3:
        pixels = cv2.blur(pixels, (3, 3))
    encoders = (
        lambda: encode_pillow(pixels),
        lambda: encode_pillow(Image.fromarray(pixels).convert("RGB"), "JPEG"),
        lambda: encode_pillow(Image.fromarray(pixels).convert("RGB").quantize()),
        lambda: encode_numpy(map_ids(ids, levels[:, 0], int) * 300 - generator.integers(2)),
        lambda: encode_numpy(map_ids(ids, levels[:, 0], float) / 256),
        lambda: encode_pages([pixels, pixels[::-1]]),
    )
    return encoders[generator.integers(len(encoders))](), (width, height)


def test_any_mask_gives_boxes_within_the_image(tmp_path):
    generator = np.random.default_rng(0)
    for index in range(100):
        content, size = make_random_mask(generator)
        (tmp_path / "a.jpg").unlink(missing_ok=True)
        for arguments in (
            {"mask": content, "invert": index % 4 == 0},
            {"instances": content, "group": "none" if index % 4 == 1 else "auto"},
            {"semantic": content, "instances": [content] * (index % 3)},
        ):
            for x, y, width, height in get_boxes(propose(tmp_path, size=size, **arguments)):
                assert 0 <= x < x + width <= size[0] and 0 <= y < y + height <= size[1]
