import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label, regionprops

from helpers import make_mask
from rcod_data.masks.components import find_component_records, find_components
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import one_box_per_piece


def assert_records_match_scikit_image(mask):
    records = find_component_records(Foreground.of(mask))
    actual = [((r.box.y0, r.box.x0, r.box.y1, r.box.x1), r.area) for r in records]
    expected = [(region.bbox, region.area) for region in regionprops(label(mask > 0))]
    assert sorted(actual) == sorted(expected)
    assert [box[:2] for box, _ in actual] == sorted(box[:2] for box, _ in actual)


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 60), st.floats(0, 1))
def test_boxes_and_areas_equal_those_of_pixel_labelling(seed, height, width, density):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 256, (height, width), np.uint8)
    assert_records_match_scikit_image(values * (rng.random((height, width)) < density))


@given(st.integers(0, 10**6))
def test_nested_rings_have_the_areas_of_pixel_labelling(seed):
    rng, mask = np.random.default_rng(seed), make_mask()
    for radius in range(55, 0, -int(rng.integers(3, 9))):
        center = rng.integers((77, 57), (83, 63)).tolist()
        cv2.circle(mask, center, radius, 255, int(rng.integers(1, 4)))
    assert_records_match_scikit_image(mask)


def test_paper_rule_boxes_single_pixels_and_components_inside_holes():
    boxes = (10, 10, 60, 60), (20, 20, 40, 40), (35, 35, 5, 5), (150, 100, 1, 1)
    result = one_box_per_piece(Foreground.of(make_mask(*boxes, values=[9, 0, 1, 255])))
    assert [proposal.box.to_coco() for proposal in result.objects] == [
        [10, 10, 60, 60],
        [35, 35, 5, 5],
        [150, 100, 1, 1],
    ]
    assert [proposal.pieces[0].area for proposal in result.objects] == [2000, 25, 1]
    assert [flag.kind for flag in result.flags] == ["several pieces"]


def test_hole_belongs_to_the_innermost_enclosing_component():
    boxes = (10, 10, 60, 60), (20, 20, 40, 40), (30, 30, 20, 20), (35, 35, 5, 5)
    components = find_components(Foreground.of(make_mask(*boxes, values=[1, 0, 1, 0])))
    assert [component.area for component in components] == [2000, 375]
    assert [[hole.area for hole in component.holes] for component in components] == [[1600], [25]]


def test_outline_has_few_vertices_in_image_coordinates():
    (record,) = find_component_records(Foreground.of(make_mask((30, 20, 50, 40))))
    assert sorted(record.points.tolist()) == [[30, 20], [30, 59], [79, 20], [79, 59]]


def test_strided_view_has_the_same_components_as_its_copy():
    view = make_mask((30, 20, 50, 40), (100, 80, 9, 9))[::2, ::2]
    expected = find_component_records(Foreground.of(view.copy()))
    assert find_component_records(Foreground(view, 0, 0, 80, 60)) == expected


def test_uncropped_empty_mask_has_no_component():
    assert find_components(Foreground(make_mask(), 0, 0, 160, 120)) == []
