"""Appending revisions from a long-lived process."""

import pytest

from helpers import make_mask, read_exported_boxes, save_image
from rcod_data.boxes import Box
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.editor import DatasetEditor, ReviewEdit
from rcod_data.errors import RcodError
from rcod_data.review import review
from review_helpers import (
    DRAWN,
    LEFT,
    MERGED,
    RIGHT,
    SINGLE,
    edit_review_file,
    find_review_file,
    read_review,
)


def apply_edit(editor, key, **fields):
    (revision,) = editor.apply([ReviewEdit(key, editor.resolve(key).revision_id, **fields)])
    return revision


def test_edits_only_append_and_reach_the_split_files_at_the_next_sync(dataset):
    editor, split_data = DatasetEditor(dataset), (dataset / "train.json").read_bytes()
    history = (dataset / "history.jsonl").read_bytes()
    apply_edit(editor, "a", labels={0: "owl"})
    apply_edit(editor, "a", boxes=[Box.from_coco(LEFT), Box.from_coco(RIGHT)])
    assert (dataset / "history.jsonl").read_bytes().startswith(history)
    assert (dataset / "train.json").read_bytes() == split_data
    sync_dataset(dataset)
    assert read_exported_boxes(dataset)["a.jpg"] == ("reviewed", [("owl", LEFT), ("owl", RIGHT)])


def test_partial_labelling_keeps_the_image_held_and_undo_restores_its_flags(convert):
    editor = DatasetEditor(convert(classes="camo", group="none").dataset)
    proposed = editor.resolve("a")
    first = apply_edit(editor, "a", labels={0: "owl"})
    assert (editor.resolve("a").export_status, editor.resolve("a").flags) == (
        "held",
        proposed.flags,
    )
    apply_edit(editor, "a", labels={1: "crab"})
    assert editor.resolve("a").export_status == "exported"
    apply_edit(editor, "a", restore=first.id)
    assert editor.resolve("a").chosen_labels == ("owl", "object")
    apply_edit(editor, "a", restore="")
    assert (editor.resolve("a").boxes, editor.resolve("a").flags) == (
        proposed.boxes,
        proposed.flags,
    )


def test_invalid_label_applies_no_edit_of_the_batch(convert):
    editor = DatasetEditor(convert(classes="camo").dataset)
    with pytest.raises(RcodError, match="'owk'"):
        editor.apply(
            [ReviewEdit("a", "", labels={0: "owl"}), ReviewEdit("b", "", labels={0: "owk"})]
        )
    assert not editor.resolve("a").revision_id


def test_edit_of_an_image_that_another_command_changed_is_rejected(source, dataset, convert):
    editor = DatasetEditor(dataset)
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN)
    sync_dataset(dataset)
    stale, applied = editor.apply([ReviewEdit(key, "", excluded=True) for key in "ab"])
    assert (stale, applied.excluded, editor.refresh()) == (None, True, {"a"})
    save_image(source / "masks/c.png", make_mask(LEFT))
    convert()
    assert editor.apply([ReviewEdit("c", "", boxes=[Box.from_coco(SINGLE)])]) == [None]
    assert "c" in editor.refresh() and apply_edit(editor, "c", labels={0: "owl"})
    assert read_review(dataset, "a") == ("reviewed", [DRAWN])


def test_deferred_image_is_queued_for_labelme_until_its_boxes_are_confirmed(dataset):
    editor = DatasetEditor(dataset)
    apply_edit(editor, "c", deferred=True)
    apply_edit(editor, "a", boxes=[Box.from_coco(MERGED)])
    assert review(dataset).counts.flagged_for == {"left for LabelMe": 1, "pieces merged": 1}
    edit_review_file(find_review_file(dataset, "c"), bbox=DRAWN)
    assert review(dataset).counts.flagged == 1
