import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import make_mask, read_exported_boxes, run_cli_json, save_image
from rcod_data.boxes import Box
from rcod_data.dataset import masks_to_boxes
from rcod_data.dataset.storage import read_state
from rcod_data.demo.synthetic import write_demo_source
from rcod_data.errors import SkippedFile
from rcod_data.review import review
from rcod_data.review.classifier import MAX_EXAMPLES, predict_classes, select_examples
from rcod_data.review.crops import BoxId, Crop, find_components
from rcod_data.review.embeddings import EMBEDDING_SIZE, Embedder
from review_helpers import edit_review_file, find_review_file
from suggestion_helpers import COLORS, use_color_embeddings, write_color_source

BOX = Box(x0=0, y0=0, x1=1, y1=1)


def read_shapes(path):
    return json.loads(path.read_bytes())["shapes"]


def read_suggestions(dataset):
    images = read_state(dataset).images
    return {key: [item.label for item in image.suggestions] for key, image in images.items()}


@pytest.fixture
def embedded_batches(monkeypatch):
    return use_color_embeddings(monkeypatch)


@pytest.fixture
def dataset(tmp_path, embedded_batches):
    """Two unlabelled images of each color, with the colors as the class list."""
    (tmp_path / "classes.txt").write_text("\n".join(COLORS))
    source = write_color_source(tmp_path / "source", 2)
    return masks_to_boxes(source, tmp_path / "dataset", classes=tmp_path / "classes.txt").dataset


@pytest.fixture
def reference(tmp_path):
    """A plain COCO dataset with one image of each color, and other spellings of the classes."""
    names = {"red": "RED", "dark green": "DarkGreen", "blue": "azure"}
    coco = {"images": [], "annotations": [], "categories": []}
    for index, (color, name) in enumerate(names.items(), 1):
        image = Image.new("RGB", (80, 60), "gray")
        image.paste(COLORS[color], (0, 0, 30, 30))
        save_image(tmp_path / f"reference/train/{name}.png", image)
        coco["images"].append({"id": index, "file_name": f"{name}.png", "width": 80, "height": 60})
        coco["categories"].append({"id": index, "name": name})
        coco["annotations"].append(
            {"id": index, "image_id": index, "category_id": index, "bbox": [0, 0, 30, 30]}
        )
    (tmp_path / "reference/train.json").write_text(json.dumps(coco))
    return tmp_path / "reference"


def test_real_model_suggests_and_only_confirmed_classes_are_exported(tmp_path):
    source = write_demo_source(tmp_path / "source", count=3)
    for path in list(source.rglob("COD10K*")):
        path.rename(path.with_stem(path.stem.split("-")[-2].lower()))
    (tmp_path / "classes.txt").write_text("fish\nstar fish\nmoth\n")
    dataset = masks_to_boxes(source, tmp_path / "dataset", classes=tmp_path / "classes.txt").dataset
    reference_source = write_demo_source(tmp_path / "reference-source", count=9, seed=1)
    reference = masks_to_boxes(reference_source, tmp_path / "reference").dataset

    assert run_cli_json("review", dataset, "--suggest-from", reference)["suggested"] == 3
    review(dataset)  # keeps the suggestions
    assert not read_exported_boxes(dataset)
    box = read_shapes(find_review_file(dataset, "starfish"))[0]
    assert (box["label"], box["description"]) == ("star fish", "model-labelled: star fish")

    edit_review_file(find_review_file(dataset, "starfish"), reviewed=True)
    moved_box = read_shapes(find_review_file(dataset, "moth"))[0] | {"points": [[1, 1], [90, 90]]}
    edit_review_file(find_review_file(dataset, "moth"), shapes=[moved_box])
    review(dataset)
    assert [boxes[0][0] for _, boxes in read_exported_boxes(dataset).values()] == ["star fish"]


def test_suggestions_learn_from_the_labelled_boxes(dataset):
    assert "Label a few boxes" in review(dataset, suggest=True).notes[0]
    for color in COLORS:
        edit_review_file(find_review_file(dataset, f"{color}-0"), label=color)
    assert review(dataset, suggest=True).suggested == 3
    assert all(read_suggestions(dataset)[f"{color}-1"] == [color] for color in COLORS)
    (suggestion,) = read_state(dataset).images["red-1"].suggestions
    assert 0.5 < suggestion.confidence <= 1
    assert "red: 99%" in find_review_file(dataset, "red-1").read_text()


def test_reference_classes_match_by_spelling_and_by_class_map(dataset, reference):
    result = review(dataset, suggest_from=reference)
    assert "1 (blue)" in result.notes[0]
    assert read_suggestions(dataset)["dark green-0"] == ["dark green"]
    assert not review(dataset, suggest_from=reference, class_map={"Azure": "blue"}).notes
    assert all(labels == [key[:-2]] for key, labels in read_suggestions(dataset).items())
    assert not review(dataset, suggest_from=reference, class_map={"blue": "azure"}).notes


def test_reference_classes_are_adopted_without_a_class_list(tmp_path, embedded_batches, reference):
    dataset = masks_to_boxes(write_color_source(tmp_path / "s", 1), tmp_path / "d").dataset
    review(dataset, suggest_from=reference, class_map={"azure": "blue"})
    expected = {"red-0": ["RED"], "dark green-0": ["DarkGreen"], "blue-0": ["blue"]}
    assert read_suggestions(dataset) == expected


def test_missing_reference_image_is_skipped_and_named(dataset, reference):
    (reference / "train/DarkGreen.png").unlink()
    result = review(dataset, suggest_from=reference)
    assert ["DarkGreen.png" in item.message for item in result.skipped] == [True]
    assert read_suggestions(dataset)["red-0"] == ["red"]


def test_cache_survives_a_move_and_a_truncated_record(dataset, reference, embedded_batches):
    review(dataset, suggest_from=reference)
    assert sum(embedded_batches) == 8
    dataset = shutil.move(dataset, dataset.with_name("moved"))
    (cache_path,) = dataset.glob(".cache/embeddings*")
    cache_path.write_bytes(cache_path.read_bytes()[:-5])
    for _ in range(2):
        assert review(dataset, suggest_from=reference).suggested == 6
        assert sum(embedded_batches) == 9


def test_crop_is_read_in_its_annotated_orientation(tmp_path, embedded_batches):
    stored = Image.new("RGB", (80, 60), "blue")
    stored.paste("red", (0, 0, 30, 30))
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(tmp_path / "rotated.jpg", stored, exif=exif)
    assert ImageOps.exif_transpose(Image.open(path)).getpixel((10, 10))[2] > 200
    box = Box(x0=2, y0=2, x1=20, y1=20)
    crops = [
        Crop(path, (80, 60), box),
        Crop(path, (60, 80), box),
        Crop(tmp_path / "a", (9, 9), box),
    ]
    as_stored, transposed, missing = Embedder(tmp_path).embed_crops(crops)
    assert (as_stored[:3].argmax(), transposed[:3].argmax()) == (0, 2)
    assert isinstance(missing, SkippedFile) and str(tmp_path / "a") in missing.message


def test_redrawn_box_has_an_outline_only_if_components_fill_it(tmp_path):
    save_image(tmp_path / "s/images/a.jpg", Image.new("RGB", (160, 120)))
    save_image(tmp_path / "s/masks/a.png", make_mask([10, 10, 30, 30], [100, 70, 30, 30]))
    analysis = (
        read_state(masks_to_boxes(tmp_path / "s", tmp_path / "d").dataset).images["a"].analysis
    )
    boxes = [8, 8, 35, 35], [10, 10, 120, 90], [10, 10, 15, 30], [0, 0, 90, 60]
    assert [len(find_components(analysis, Box.from_coco(box))) for box in boxes] == [1, 2, 0, 0]


def test_examples_are_capped_without_losing_rare_classes():
    samples = [BoxId(str(index), 0, BOX) for index in range(3 * MAX_EXAMPLES)]
    labels = select_examples({"frequent": samples[2:]}, {"rare": samples[:2]})
    assert len(labels) == MAX_EXAMPLES
    assert list(labels.values()).count("rare") == 2


@pytest.mark.parametrize("seed", range(3))
def test_confidence_is_low_for_a_class_without_examples(seed):
    rng = np.random.default_rng(seed)
    classes = np.arange(120) % 6
    vectors = rng.normal(size=(6, EMBEDDING_SIZE))[classes] + rng.normal(size=(120, EMBEDDING_SIZE))
    box_ids = [BoxId(str(index), 0, BOX) for index in range(120)]
    labels = {box_ids[index]: str(classes[index]) for index in range(60) if classes[index] < 4}
    prediction = predict_classes(dict(zip(box_ids, vectors, strict=True)), labels, box_ids[60:])
    is_known, confidences = classes[60:] < 4, prediction.probabilities.max(axis=1)
    assert (prediction.probabilities.argmax(axis=1) == classes[60:])[is_known].all()
    assert confidences[is_known].min() > 0.5 > confidences[~is_known].max()
