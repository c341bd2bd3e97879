import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import make_mask, read_exported_boxes, run_cli, save_image, save_plain_image
from rcod_data.boxes import Box
from rcod_data.masks.components import ImageSize, find_component_records, find_components
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import DEFAULT_FLAG_RISK, GroupingResult, group_pieces
from rcod_data.masks.merging import merge_components

SIZE = 640, 480
at_every_resolution = pytest.mark.parametrize("scale", [0.5, 1, 2, 4])


def draw_ellipses(*ellipses):
    """Return a mask with an ellipse for each (x, y, x radius, y radius)."""
    mask = make_mask(size=SIZE)
    for x, y, *radii in ellipses:
        cv2.ellipse(mask, (x, y), radii, 0, 0, 360, 255, cv2.FILLED)
    return mask


def draw_person(x, y):
    """Return a mask of a standing figure whose torso is centered on (x, y)."""
    head, torso = (x, y - 92, 22, 27), (x, y, 40, 72)
    arms = (x - 42, y, 11, 58), (x + 42, y, 11, 58)
    return draw_ellipses(head, torso, *arms, (x - 20, y + 110, 16, 80), (x + 20, y + 110, 16, 80))


def occlude_with_stems(mask, gap=slice(0)):
    mask = mask * (np.arange(SIZE[0]) % 20 < 8)
    mask[:, gap] = 0
    return mask


def group_mask(mask, scale=1, flag_risk=DEFAULT_FLAG_RISK):
    mask = cv2.resize(mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    return group_pieces(Foreground.of(mask), flag_risk)


def get_boxes(result):
    return [proposal.box.to_coco() for proposal in result.objects]


def get_flag_kinds(result):
    return [flag.kind for flag in result.flags]


def test_empty_mask_has_no_object_and_no_flag():
    assert group_mask(make_mask()) == GroupingResult(())


@at_every_resolution
def test_twenty_strips_with_a_wide_gap_get_one_box_that_lists_them(scale):
    mask = occlude_with_stems(draw_ellipses((320, 240, 280, 100)), gap=slice(240, 400))
    result = group_mask(mask, scale)
    (proposal,) = result.objects
    assert proposal.box.iou(Box.from_coco(cv2.boundingRect(mask)).scale(scale, scale)) > 0.98
    assert len(proposal.pieces) == len(find_component_records(Foreground.of(mask))) >= 20
    assert get_flag_kinds(result)[0] == "pieces merged"


def test_two_occluded_objects_get_one_box_each():
    mask = occlude_with_stems(draw_ellipses((130, 100, 100, 50), (500, 380, 110, 60)))
    assert len(group_mask(mask).objects) == 2


@pytest.mark.parametrize("stem_width", [3, 10, 40])
@pytest.mark.parametrize(
    "body", [draw_ellipses((300, 240, 150, 70)), make_mask((150, 170, 300, 140), size=SIZE)]
)
def test_object_behind_one_stem_is_merged_and_flagged_at_any_flag_risk(body, stem_width):
    mask = body.copy()
    mask[:, 320 : 320 + stem_width] = 0
    result = group_mask(mask, flag_risk=1)
    assert get_boxes(result) == [list(cv2.boundingRect(body))]
    assert result.flags[0].reason == "2 pieces were merged into one object."
    assert result.flags[0].location[0] == pytest.approx(320 + stem_width / 2, abs=5)


@at_every_resolution
def test_distant_objects_keep_their_boxes_and_are_not_flagged(scale):
    result = group_mask(draw_ellipses((100, 100, 60, 40), (500, 350, 70, 50)), scale)
    assert (len(result.objects), result.flags) == (2, ())


def test_two_aligned_rectangles_are_not_merged():
    mask = make_mask((60, 200, 100, 80), (340, 200, 100, 80), size=SIZE)
    assert len(group_mask(mask).objects) == 2


@pytest.mark.parametrize("gap", [10, 40, 120])
def test_two_complete_objects_side_by_side_are_not_merged(gap):
    circles = draw_ellipses((150, 240, 60, 60), (270 + gap, 250, 60, 60))
    assert len(group_mask(circles).objects) == 2
    assert len(group_mask(draw_person(200, 200) | draw_person(306 + gap, 205)).objects) == 2


def test_grid_of_complete_objects_is_not_merged():
    mask = draw_ellipses(*((50 + 78 * x, 45 + 78 * y, 20, 13) for y, x in np.ndindex(6, 8)))
    assert len(group_mask(mask).objects) == 48


@at_every_resolution
def test_touching_ellipses_are_flagged_at_their_contact_and_one_ellipse_is_not(scale):
    (flag,) = group_mask(draw_ellipses((250, 240, 70, 45), (375, 255, 65, 50)), scale).flags
    assert flag.kind == "objects may touch"
    assert np.divide(flag.location, scale) == pytest.approx((315, 246), abs=8)
    assert group_mask(draw_ellipses((250, 240, 70, 45)), scale).flags == ()


def test_seam_of_pinholes_is_flagged_and_a_pinhole_near_the_outline_is_not():
    mask = draw_ellipses((250, 240, 90, 70), (350, 250, 90, 70), (300, 170, 40, 50))
    mask[240, 163] = 0
    assert group_mask(mask).flags == ()
    mask[200:300:20, 300] = 0
    (flag,) = group_mask(mask).flags
    assert (flag.kind, flag.location[0]) == ("objects may touch", pytest.approx(300, abs=1))


@at_every_resolution
def test_distant_stray_pixels_change_no_box_and_raise_no_flag(scale):
    body = draw_ellipses((200, 240, 100, 70))
    noise = make_mask(
        (600, 20, 2, 2), (4, 460, 1, 1), (500, 400, 4, 4), (340, 240, 2, 2), size=SIZE
    )
    assert group_mask(body | noise, scale) == group_mask(body, scale)


def test_stray_pixels_next_to_an_object_join_it_without_a_flag():
    result = group_mask(make_mask((100, 100, 200, 120), (302, 150, 2, 2), size=SIZE))
    assert (get_boxes(result), result.flags) == ([[100, 100, 204, 120]], ())


def test_trail_of_small_components_extends_the_box_and_is_flagged():
    trail = ((310 + 14 * index, 150, 3, 3) for index in range(6))
    result = group_mask(make_mask((100, 100, 200, 120), *trail, size=SIZE), flag_risk=1)
    assert (get_boxes(result), get_flag_kinds(result)) == (
        [[100, 100, 283, 120]],
        ["pieces merged"],
    )


@pytest.mark.parametrize(("size", "length"), [(SIZE, 5), ((1024, 768), 8), ((4000, 3000), 20)])
def test_dropped_component_that_may_be_an_object_is_flagged(size, length):
    result = group_mask(make_mask((50, 50, 200, 120), (600, 400, length, length), size=size))
    assert get_boxes(result) == [[50, 50, 200, 120]]
    (flag,) = result.flags
    assert flag.kind == "small piece dropped"
    assert flag.location == pytest.approx((600 + length / 2, 400 + length / 2), abs=1)


@at_every_resolution
def test_small_object_is_kept_beside_a_large_one_and_alone(scale):
    small = draw_ellipses((580, 60, 7, 5))
    assert len(group_mask(small | draw_ellipses((200, 280, 150, 110)), scale).objects) == 2
    assert len(group_mask(small, scale).objects) == 1


def test_mask_of_stray_pixels_has_no_box_and_is_flagged():
    result = group_mask(make_mask((10, 10, 1, 1), (100, 90, 2, 1), size=SIZE))
    assert (result.objects, get_flag_kinds(result)) == ((), ["only specks"])


def test_noise_is_flagged_and_gives_one_proposal_with_few_components():
    result = group_mask((np.random.default_rng(0).random((400, 400)) < 0.08).view(np.uint8))
    assert get_flag_kinds(result) == ["noisy mask"]
    (proposal,) = result.objects
    assert len(proposal.pieces) <= 50


def test_dithered_mask_keeps_its_box_and_is_flagged():
    result = group_mask((np.indices((200, 200)).sum(0) % 2).astype(np.uint8))
    assert (get_boxes(result), get_flag_kinds(result)) == ([[0, 0, 200, 200]], ["noisy mask"])


def test_object_in_noise_keeps_its_box():
    mask = make_mask((100, 100, 200, 120), size=SIZE)
    mask[::4, 400::4] = 255
    result = group_mask(mask)
    assert (get_boxes(result), get_flag_kinds(result)) == ([[100, 100, 200, 120]], ["noisy mask"])


@pytest.mark.parametrize("merge_probability", [0, 0.1, 0.5, 1])
def test_number_of_scored_pairs_is_linear_in_the_number_of_diagonals(merge_probability):
    foreground = Foreground.of((np.indices((980, 980)).sum(0) % 4 == 0).view(np.uint8))
    components, rng, logits = find_components(foreground), np.random.default_rng(0), []

    def score_candidate(candidate):
        logits.append(merge_probability - rng.random())
        return logits[-1]

    result = merge_components(components, ImageSize.from_foreground(foreground), score_candidate)
    assert len(components) == 490 == sum(len(group.members) for group in result.groups)
    assert 489 <= len(logits) <= 2 * 490


rectangles = st.tuples(
    st.integers(0, 159), st.integers(0, 119), st.integers(1, 70), st.integers(1, 70)
)


@given(st.lists(rectangles, max_size=12), st.floats(0, 1), st.floats(0, 1))
def test_flag_risk_changes_no_box_and_a_higher_value_adds_no_flag(boxes, first_risk, second_risk):
    mask = make_mask(*boxes)
    low, high = (group_mask(mask, flag_risk=risk) for risk in sorted((first_risk, second_risk)))
    assert low.objects == high.objects
    assert set(get_flag_kinds(high)) <= set(get_flag_kinds(low))
    assert not high.flags or high.flags[0].risk == max(flag.risk for flag in low.flags)
    assert all(0 <= flag.risk <= 1 and len(flag.reason) <= 70 for flag in low.flags)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 10**6), st.integers(1, 90), st.integers(1, 90), st.integers(1, 6))
def test_any_mask_gives_boxes_around_distinct_components(seed, height, width, blur):
    rng = np.random.default_rng(seed)
    noise = cv2.blur(rng.random((height, width)), (blur, blur))
    foreground = Foreground.of((noise > np.quantile(noise, rng.random())).view(np.uint8))
    result = group_pieces(foreground)
    records = [record for proposal in result.objects for record in proposal.pieces]
    assert len(records) == len(set(records))
    assert set(records) <= set(find_component_records(foreground))
    if "noisy mask" not in get_flag_kinds(result):
        assert all(p.box == Box.from_union(r.box for r in p.pieces) for p in result.objects)
    if any(p.box.iou(p.pieces[0].box) < 0.95 for p in result.objects):
        assert {"pieces merged", "noisy mask"} & set(get_flag_kinds(result))


def test_command_merges_by_default_and_flag_risk_sets_the_queue(tmp_path):
    masks = {
        "occluded": occlude_with_stems(draw_ellipses((320, 240, 200, 90))),
        "pair": draw_ellipses((250, 240, 70, 45), (375, 255, 65, 50)),
    }
    for name, mask in masks.items():
        save_image(tmp_path / "masks" / f"{name}.png", mask)
        save_plain_image(tmp_path / "images" / f"{name}.jpg", SIZE)

    def convert_source(output, *options):
        arguments = "--images", "images", "--masks", "masks", "-o", output, *options
        run_cli("masks2boxes", *arguments, cwd=tmp_path)
        exported = read_exported_boxes(tmp_path / output)
        return {name: (state, len(boxes)) for name, (state, boxes) in exported.items()}

    assert convert_source("default") == {"occluded.jpg": ("flagged", 1), "pair.jpg": ("flagged", 1)}
    assert convert_source("short", "--flag-risk", 1) == {
        "occluded.jpg": ("flagged", 1),
        "pair.jpg": ("clean", 1),
    }


def test_grouping_imports_no_scientific_library_except_numpy_and_opencv():
    script = (
        "import sys; from rcod_data.masks import grouping; grouping.load_scorer();"
        "print({'scipy', 'skimage', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
