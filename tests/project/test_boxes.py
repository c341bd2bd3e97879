import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.mask import iou

from rcod_data.boxes import Box
from rcod_data.formats.coco import (
    CocoCategory,
    CocoFile,
    CocoImage,
    encode_coco,
    make_annotation,
    parse_coco,
)

positions, lengths = st.integers(-50, 400), st.integers(1, 300)
boxes = st.tuples(positions, positions, lengths, lengths).map(Box.from_coco)


def test_one_pixel_box_has_unit_size_in_coco():
    assert Box(x0=7, y0=3, x1=8, y1=4).to_coco() == [7, 3, 1, 1]


@pytest.mark.parametrize("bbox", [(0, 0, 0, 5), (0, 0, 5, -1), (float("nan"), 0, 1, 1)])
def test_empty_or_undefined_box_is_rejected(bbox):
    with pytest.raises(ValueError, match="expected finite"):
        Box.from_coco(bbox)


@given(boxes, boxes)
def test_iou_equals_pycocotools(first, second):
    expected = iou([first.to_coco()], [second.to_coco()], [0])[0, 0]
    assert first.iou(second) == pytest.approx(expected)


@given(st.lists(boxes, min_size=1))
def test_union_contains_every_box_and_is_tight(input_boxes):
    union = Box.from_union(input_boxes)
    assert all(union.intersection(box) == box for box in input_boxes)
    assert all(union.corners[i] in [box.corners[i] for box in input_boxes] for i in range(4))


@given(boxes)
def test_clipped_box_keeps_exactly_the_pixels_inside(box):
    columns = sum(0 <= x < 200 for x in range(box.x0, box.x1))
    rows = sum(0 <= y < 100 for y in range(box.y0, box.y1))
    clipped = box.clip(200, 100)
    assert (clipped.area if clipped else 0) == columns * rows


@given(st.lists(boxes), st.text(st.characters(codec="utf-8"), min_size=1))
def test_coco_file_round_trips_and_pycocotools_reads_it(input_boxes, name):
    coco = CocoFile(
        images=[CocoImage(id=1, file_name=name, width=800, height=800)],
        annotations=[
            make_annotation(box, id=id_, image_id=1, category_id=3)
            for id_, box in enumerate(input_boxes, 1)
        ],
        categories=[CocoCategory(id=3, name=name)],
    )
    data = encode_coco(coco)
    assert parse_coco(data, "a.json") == coco
    reader = COCO()
    reader.dataset = json.loads(data.decode("ascii"))
    reader.createIndex()
    assert [Box.from_coco(annotation["bbox"]) for annotation in reader.imgToAnns[1]] == input_boxes
