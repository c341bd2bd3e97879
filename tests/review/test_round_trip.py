"""What is staged, and what each kind of saved edit means."""

import base64
import io
import json
import os

import pytest
from PIL import Image

from helpers import make_mask, read_exported_boxes, run_cli, save_image, save_pairs
from rcod_data.dataset import masks_to_boxes
from rcod_data.review import review
from review_helpers import (
    DRAWN,
    LEFT,
    MERGED,
    REDRAWN,
    RIGHT,
    SINGLE,
    edit_review_file,
    find_review_file,
    list_staged_stems,
    make_shape,
    read_review,
    save_pair,
)


def read_shapes(dataset, stem):
    return json.loads(find_review_file(dataset, stem).read_bytes())["shapes"]


def write_labels(directory, label):
    path = directory / "labels.csv"
    path.write_text("image,class\n" + "".join(f"{stem},{label}\n" for stem in "abc"))
    return path


def test_only_flagged_images_are_staged_with_reason_and_outlines(dataset):
    assert list_staged_stems(dataset / "review") == ["a", "b"]
    content = json.loads(find_review_file(dataset, "a").read_text())
    assert content["flags"] == {"reviewed": False, "exclude": False, "undo merge": False}
    box, note, *outlines = content["shapes"]
    assert box["points"] == [[30, 30], [128, 90]]
    assert note["label"] == "# pieces merged" and note["description"] and len(outlines) == 2
    marker_x = sum(x for x, _ in note["points"][:4]) / 4
    assert LEFT[0] + LEFT[2] - 1 <= marker_x <= RIGHT[0] + 1  # in the gap between the components


def test_save_without_an_edit_is_no_review(dataset):
    data = edit_review_file(find_review_file(dataset, "a")).read_bytes()
    assert review(dataset).counts.reviewed == 0
    assert find_review_file(dataset, "a").read_bytes() == data


def test_reviewed_flag_confirms_and_unchecking_it_changes_nothing(dataset):
    edit_review_file(find_review_file(dataset, "a"), reviewed=True)
    assert review(dataset).changes.accepted == 1
    for _ in range(2):  # in the annotator's own file, then in the restaged one
        edit_review_file(find_review_file(dataset, "a"), reviewed=False)
        notes = review(dataset).notes
        assert read_review(dataset, "a") == ("reviewed", [MERGED])
        assert all("--revert" in note for note in notes)


def test_exclude_flag_omits_the_image_until_it_is_confirmed(dataset):
    edit_review_file(find_review_file(dataset, "a"), exclude=True)
    assert review(dataset).counts.excluded == 1
    assert "a.jpg" not in {*read_exported_boxes(dataset), *os.listdir(dataset / "train")}
    edit_review_file(find_review_file(dataset, "a"), exclude=False, reviewed=True)
    review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [MERGED])
    assert (dataset / "train/a.jpg").exists()


def test_return_to_an_earlier_edit_is_named_and_applies_when_repeated(dataset, saved_file):
    for bbox in (DRAWN, REDRAWN, DRAWN):
        edit_review_file(saved_file, bbox=bbox)
        result = review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN]) and "a.json" in result.notes[0]
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN)
    review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [DRAWN])


def test_undo_flag_gives_each_component_a_box(dataset):
    edit_review_file(find_review_file(dataset, "a"), undo_merge=True)
    review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [LEFT, RIGHT])


def encode_mask(mask):
    buffer = io.BytesIO()
    Image.fromarray(mask).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


MASK = encode_mask(make_mask([2, 3, 5, 6]) // 255)
SHAPES = {
    "reversed corners": ([make_shape([[50, 40], [10, 20]], flags=None)], [[10, 20, 40, 20]]),
    "fractions": ([make_shape([[10.25, 20.5], [50.75, 40]])], [[10.25, 20.5, 40.5, 19.5]]),
    "beyond the edge": ([make_shape([[-9, 100], [900, 500]])], [[0, 100, 160, 20]]),
    "four points": ([make_shape([[1, 2], [9, 2], [9, 8], [1, 8]])], [[1, 2, 8, 6]]),
    "polygon": ([make_shape([[5, 9], [30, 2], [20, 40]], shape_type="polygon")], [[5, 2, 25, 38]]),
    "circle": ([make_shape([[50, 50], [56, 58]], shape_type="circle")], [[40, 40, 20, 20]]),
    "mask": ([make_shape([[9, 9], [28, 28]], "object", "mask", mask=MASK)], [[11, 12, 5, 6]]),
    "group 0": (
        [make_shape([[1, 1], [5, 5]], group_id=0), make_shape([[20, 20], [30, 40]], group_id=0)],
        [[1, 1, 29, 39]],
    ),
    "no shape": ([], []),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_become_boxes_as_editors_save_them(dataset, name):
    shapes, expected = SHAPES[name]
    extra = {"flags": None, "imagePath": "..\\x\\a.jpg", "imageData": "AAAA", "rcod": None}
    edit_review_file(find_review_file(dataset, "a"), shapes=shapes, extra=extra)
    assert not review(dataset).skipped
    assert read_review(dataset, "a") == ("reviewed", expected)


def test_editor_that_drops_the_snapshot_can_edit_repeatedly(dataset):
    for bbox in (DRAWN, REDRAWN):
        edit_review_file(find_review_file(dataset, "a"), bbox=bbox, extra={"rcod": None})
        assert not review(dataset).conflicts
        assert read_review(dataset, "a") == ("reviewed", [bbox])


def test_snapshot_of_another_image_does_not_redirect_an_edit(dataset, saved_file):
    find_review_file(dataset, "b").write_bytes(saved_file.read_bytes())
    saved_file.unlink()
    review(dataset)
    assert read_review(dataset, "a") == ("flagged", [MERGED])
    assert read_review(dataset, "b") == ("reviewed", [DRAWN])


def test_overlays_never_become_boxes_even_if_renamed_or_unmarked(dataset):
    for stem, change in (("a", {"label": "crab"}), ("b", {"rcod_guide": False})):
        content = json.loads(find_review_file(dataset, stem).read_text())
        content["shapes"][1:] = [shape | change for shape in content["shapes"][1:]]
        content["flags"]["reviewed"] = True
        find_review_file(dataset, stem).write_text(json.dumps(content), encoding="utf-16")
    review(dataset)
    assert read_review(dataset, "a") == read_review(dataset, "b") == ("reviewed", [MERGED])


@pytest.mark.parametrize(
    "invalid_shape",
    [make_shape([[5, 5]], shape_type="point"), make_shape([[200, 200], [300, 300]])],
)
def test_invalid_shape_is_named_and_keeps_the_image_queued(dataset, invalid_shape):
    shape = make_shape([[1, 2], [9, 8]])
    edit_review_file(find_review_file(dataset, "a"), shapes=[shape, invalid_shape], reviewed=True)
    for _ in range(2):
        assert "a.json: shape 2" in review(dataset).skipped[0].message
    assert read_review(dataset, "a") == ("flagged", [[1, 2, 8, 6]])
    edit_review_file(find_review_file(dataset, "a"), shapes=[shape])
    assert not review(dataset).skipped and read_review(dataset, "a")[0] == "reviewed"


def test_class_list_holds_images_until_they_are_labelled(convert):
    dataset = convert(classes="camo").dataset
    assert review(dataset).counts.held_out == 3 and not read_exported_boxes(dataset)
    assert "sea horse" in (dataset / "review/labels.txt").read_text().splitlines()
    edit_review_file(find_review_file(dataset, "c"), label=" Sea Horse ")
    edit_review_file(find_review_file(dataset, "a"), label="octopuss")
    edit_review_file(find_review_file(dataset, "b"), reviewed=True)
    result = review(dataset)
    assert read_exported_boxes(dataset) == {"c.jpg": ("clean", [("sea horse", SINGLE)])}
    assert "a.json" in result.skipped[0].message and "'octopus'" in result.skipped[0].message
    assert (result.counts.classes, result.counts.held_out, result.changes.labelled) == (43, 2, 1)


def test_class_edit_keeps_the_box_flag_and_follows_new_proposals(dataset, convert):
    path = edit_review_file(find_review_file(dataset, "a"), label="turtle")
    review(dataset)
    assert read_exported_boxes(dataset)["a.jpg"] == ("flagged", [("turtle", MERGED)])
    assert find_review_file(dataset, "a") == path
    convert(group="none")
    review(dataset)
    edit_review_file(find_review_file(dataset, "a"), reviewed=True)
    review(dataset)
    expected = "reviewed", [("turtle", LEFT), ("turtle", RIGHT)]
    assert read_exported_boxes(dataset)["a.jpg"] == expected


def test_class_that_fits_no_new_box_requeues_the_image(source, convert):
    dataset = convert().dataset
    review(dataset, all_images=True)
    edit_review_file(find_review_file(dataset, "c"), label="turtle")
    save_pair(source, "c", [120, 90, 30, 20])
    assert convert().counts.flagged_for["boxes changed after labelling"] == 1
    review(dataset)
    edit_review_file(find_review_file(dataset, "c"), label="turtle")
    review(dataset)
    assert read_exported_boxes(dataset)["c.jpg"] == ("clean", [("turtle", [120, 90, 30, 20])])


def test_corrected_labels_apply_wherever_nobody_chose_the_class(tmp_path, convert):
    dataset = convert(labels=write_labels(tmp_path, "Owl")).dataset
    review(dataset, all_images=True)
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN, reviewed=True)
    edit_review_file(find_review_file(dataset, "b"), label="Moth")
    review(dataset)
    convert(labels=write_labels(tmp_path, "Crab"))
    edit_review_file(find_review_file(dataset, "c"), reviewed=True)  # it still shows Owl
    review(dataset)
    labels = [boxes[0][0] for _, boxes in read_exported_boxes(dataset).values()]
    assert labels == [read_shapes(dataset, stem)[0]["label"] for stem in "abc"]
    assert labels == ["Crab", "Moth", "Crab"]


def test_image_with_a_class_but_no_box_is_no_negative_until_confirmed(tmp_path, source, convert):
    save_pair(source, "c")
    dataset = convert(labels=write_labels(tmp_path, "Owl")).dataset
    assert review(dataset).counts.flagged_for["class without a box"] == 1
    assert "c.jpg" not in read_exported_boxes(dataset)
    edit_review_file(find_review_file(dataset, "c"), reviewed=True)
    review(dataset)
    assert read_review(dataset, "c") == ("reviewed", [])


def test_new_class_names_are_appended_and_keep_their_ids(dataset):
    def read_categories():
        categories = json.loads((dataset / "train.json").read_text())["categories"]
        return [(category["id"], category["name"]) for category in categories]

    edit_review_file(find_review_file(dataset, "b"), label="owl")
    review(dataset)
    edit_review_file(find_review_file(dataset, "a"), label="Crab")
    edit_review_file(find_review_file(dataset, "b"), label="crab ")
    review(dataset)
    assert read_categories() == [(1, "object"), (2, "owl"), (3, "Crab")]
    review(dataset, classes="nc4k")
    assert read_categories()[:4] == [(1, "flatfish"), (2, "owl"), (3, "crab"), (4, "octopus")]


def test_images_with_one_stem_are_reviewed_separately(tmp_path):
    for split in ("Train", "Test"):
        save_pairs(tmp_path / split / "Image", tmp_path / split / "GT", "a", make_mask(LEFT, RIGHT))
    dataset = masks_to_boxes(tmp_path, tmp_path / "out").dataset
    review(dataset)
    test_file, _ = sorted(dataset.glob("review/**/a.json"))
    edit_review_file(test_file, shapes=[])
    review(dataset)
    assert read_review(dataset, "a", "test") == ("reviewed", [])
    assert read_review(dataset, "a") == ("flagged", [MERGED])
    next(dataset.glob("review/*/train/a.json")).write_bytes(test_file.read_bytes())
    review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [])


@pytest.mark.parametrize("stem", ["枯" * 82, "x" * 251], ids=["250 bytes", "255 bytes"])
def test_long_file_name_is_staged_with_room_for_labelme_to_save(source, convert, stem):
    save_pair(source, stem, LEFT, RIGHT)
    dataset = convert().dataset
    assert not review(dataset).skipped
    path = find_review_file(dataset, f"{stem[:10]}*")
    path.with_name(f"{path.name}.tmp").touch()
    edit_review_file(path, bbox=DRAWN)
    review(dataset)
    assert read_review(dataset, stem) == ("reviewed", [DRAWN])


def test_image_that_labelme_rejects_is_staged_in_rgb(source, convert):
    save_image(source / "images/a.jpg", Image.new("CMYK", (160, 120)))
    dataset = convert().dataset
    review(dataset)
    review(dataset)
    assert Image.open(find_review_file(dataset, "a").with_suffix(".jpg")).mode == "RGB"
    assert Image.open(dataset / "train/a.jpg").mode == "CMYK"
    assert not (dataset / "backups").exists()


def test_non_latin_names_under_the_c_locale(tmp_path):
    save_pair(tmp_path, "蟹", LEFT, RIGHT)
    dataset = masks_to_boxes(tmp_path, tmp_path / "rcod-dataset").dataset
    review(dataset)
    edit_review_file(find_review_file(dataset, "蟹"), label="краб", reviewed=True)
    run_cli("review", dataset, env=os.environ | {"LC_ALL": "C"})
    assert read_exported_boxes(dataset) == {"蟹.jpg": ("reviewed", [("краб", MERGED)])}


def test_without_a_display_it_stages_and_explains_remote_review(convert):
    dataset = convert().dataset
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    message = run_cli("review", dataset, "--labelme", env=environment, code=1).stderr
    assert "no display" in message and "another machine" in message
    assert find_review_file(dataset, "a").exists()


def test_resplit_is_suggested_once_every_image_is_labelled(convert):
    dataset = convert(classes="camo", test_fraction=0.4).dataset
    assert not review(dataset).notes
    for stem in "abc":
        edit_review_file(find_review_file(dataset, stem), label="owl")
    assert "--resplit" in review(dataset).notes[0]
