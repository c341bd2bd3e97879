"""That the models learn, and that their boxes are returned in each image's own pixels."""

import json
import shutil

import pytest
from PIL import Image

from helpers import get_shared_path, read_directory_tree, read_training_log, save_image
from rcod_data.boxes import Box
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results
from rcod_data.formats.coco import read_coco
from rcod_data.io.files import copy_file
from rcod_data.train import Settings, evaluate_run, predict, train
from rcod_data.train.inference import detect_images
from rcod_data.train.models.checkpoint import load_detector
from rcod_data.train.samples import Sample


@pytest.fixture(scope="module")
def overfitted_run(models, demo, tmp_path_factory):
    settings = Settings(
        model=str(models["dino"]),
        tune="full",
        sfr="off",
        augment=False,
        learning_rate=1.5e-3,
        epochs=120,
        batch_size=5,
        image_size=96,
    )
    return train(demo, tmp_path_factory.mktemp("overfitted") / "run", settings).run


@pytest.fixture(scope="module")
def known_sample(demo):
    """The path of a training image with one object, and that object's class and box."""
    coco = read_coco(demo / "train.json")
    (annotation,) = coco.group_annotations_by_image()[coco.images[0].id]
    name = coco.get_class_names()[annotation.category_id]
    return demo / "train" / coco.images[0].file_name, name, Box.from_coco(annotation.bbox)


def test_small_grounding_dino_overfits_three_classes(overfitted_run, demo):
    result = evaluate_run(demo, overfitted_run, split="train")
    assert result.AP50 >= 0.9
    assert {metrics.name for metrics in result.per_class} == {"Fish", "StarFish", "Moth"}
    assert 1e5 < result.parameters < 1e6 and 1e7 < result.flops < 1e9
    assert evaluate_results(demo, result.results[0], split="train").mAP == result.mAP


def test_classes_of_another_dataset_are_matched_by_name(overfitted_run, demo, tmp_path):
    coco = json.loads((demo / "train.json").read_bytes())
    for category in coco["categories"]:
        category.update(id=1000 - category["id"], name=category["name"].lower())
    for annotation in coco["annotations"]:
        annotation["category_id"] = 1000 - annotation["category_id"]
    (tmp_path / "train.json").write_text(json.dumps(coco))
    shutil.copytree(demo / "train", tmp_path / "train")
    assert evaluate_run(tmp_path, overfitted_run, split="train").AP50 >= 0.9


def test_each_image_has_its_300_best_detections(models, known_sample):
    path = known_sample[0]
    width, height = Image.open(path).size
    detector = load_detector(models["dino"], list("abcdefghijklmnopqrst"))
    sample = Sample(id=1, path=path, width=width, height=height)
    ((_, detections),) = detect_images(detector, [sample], 96)
    scores = [detection.score for detection in detections]
    assert len(scores) == 300 and scores == sorted(scores, reverse=True)


def test_predicted_boxes_follow_exif_and_scale(overfitted_run, known_sample, tmp_path):
    path, name, box = known_sample
    image, exif = Image.open(path), Image.Exif()
    exif[0x0112] = 6
    large = image.resize((image.width * 3, image.height * 3), Image.Resampling.BICUBIC)
    save_image(tmp_path / "in/a/same.jpg", large.transpose(Image.Transpose.ROTATE_90), exif=exif)
    save_image(tmp_path / "in/b/same.png", image)
    (tmp_path / "in/truncated.jpg").write_bytes(path.read_bytes()[:2000])

    result = predict(overfitted_run, tmp_path / "in", tmp_path / "out")
    assert ["truncated.jpg" in item.message for item in result.skipped] == [True]
    predictions = json.loads((tmp_path / "out/predictions.json").read_bytes())["photos"]
    for prediction, scale in zip(predictions, (3, 1), strict=True):
        best = prediction["boxes"][0]
        assert best["label"] == name
        assert Box.from_coco(best["bbox"]).iou(box.scale(scale, scale)) > 0.6
        assert Image.open(tmp_path / "out" / prediction["picture"]).width == image.width * scale


def test_predict_replaces_only_its_previous_output(overfitted_run, known_sample, tmp_path):
    output, notes = tmp_path / "out", tmp_path / "out/pictures/notes.txt"
    predict(overfitted_run, known_sample[0], output)
    notes.write_text("unmanaged")
    result = predict(overfitted_run, [known_sample[0]], output, pictures=False, threshold=1)
    assert result.photos[0].boxes == ()
    assert set(read_directory_tree(output)) == {"predictions.json", "pictures/notes.txt"}
    with pytest.raises(RcodError, match="is not empty"):
        predict(overfitted_run, known_sample[0], notes.parent)


def test_pretrained_detr_loss_falls_on_real_images(tmp_path):
    for kind in ("Image", "GT_Object"):
        for path in sorted(get_shared_path(f"data/cod10k/{kind}").glob("*-Crab-*"))[:4]:
            copy_file(path, tmp_path / "source" / kind / path.name)
    masks_to_boxes(tmp_path / "source", tmp_path / "dataset")
    settings = Settings(
        model="facebook/detr-resnet-50",
        sfr="off",
        augment=False,
        learning_rate=3e-4,
        epochs=10,
        image_size=128,
    )
    log = read_training_log(train(tmp_path / "dataset", tmp_path / "run", settings).run)
    assert log[-1]["loss"] < 0.8 * log[0]["loss"]
