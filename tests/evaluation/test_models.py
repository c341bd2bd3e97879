"""Evaluation and prediction with a small DETR: as a run on other datasets, and untuned."""

import json
import shutil

import pytest

from evaluation_helpers import convert_source, write_split
from helpers import PROJECT, run_cli
from rcod_data.coco_dataset import open_split
from rcod_data.errors import RcodError
from rcod_data.evaluation import compare_methods, evaluate_results
from rcod_data.train import Settings, evaluate_model, evaluate_run, predict, train

pytest.importorskip("torch")

FIXTURES = PROJECT / "fixtures/complete-v1"
CHECKPOINT = FIXTURES / "detr"  # its classes are object, crab and owl
OPTIONS = {"image_size": 64, "device": "cpu"}


def test_run_is_scored_on_a_dataset_with_other_spellings_and_keeps_its_own_results(tmp_path):
    run = shutil.copytree(FIXTURES / "run-seeds", tmp_path / "run")
    own_results = (run / "seed-5/detections/test.json").read_bytes()
    dataset = shutil.copytree(FIXTURES / "dataset/test", tmp_path / "other/test").parent
    coco = json.loads((FIXTURES / "dataset/test.json").read_bytes())
    (dataset / "test.json").write_text(json.dumps(coco))
    expected = {item.name: item.AP50 for item in evaluate_run(dataset, run, device="cpu").per_class}
    new_names = {"Fish": "FISH", "Crab": "crustacean"}
    coco["categories"] = [
        category | {"name": new_names[category["name"]]}
        for category in coco["categories"]
        if category["name"] in new_names
    ]
    dataset = dataset.rename(tmp_path / "renamed")
    (dataset / "test.json").write_text(json.dumps(coco))
    result = evaluate_run(dataset, run, device="cpu")
    assert result.class_overlap.unmatched_dataset_classes == ("crustacean",)
    assert pytest.approx(expected["Fish"]) == result.class_overlap.shared_classes.AP50
    assert expected["Fish"] > 0 and result.results[0].name.startswith("test-renamed-")
    assert len(json.loads((run / "seed-5/detections/test.json").read_bytes())) >= len(
        json.loads(own_results)
    )
    mapped = evaluate_run(
        dataset, run, device="cpu", class_map={"Fish": "crustacean", "Crab": "crustacean"}
    )
    assert mapped.class_overlap.unmatched_dataset_classes == ("FISH",)
    assert mapped.results == result.results and mapped.detections < result.detections


def test_eval_rejects_a_test_split_with_training_images_after_a_resplit(tmp_path):
    dataset, run = convert_source(tmp_path), tmp_path / "run"
    settings = Settings(model=str(CHECKPOINT), epochs=1, image_size=64, sfr="off")
    train(dataset, run, settings, device="cpu")
    assert evaluate_run(dataset, run, device="cpu").warnings == ()
    trained = {image.file_name for image in open_split(dataset, "train").coco.images}
    convert_source(tmp_path, resplit=True, seed=3)
    leaked = trained & {image.file_name for image in open_split(dataset, "test").coco.images}
    message = run_cli("eval", dataset, "--run", run, code=1).stderr
    assert leaked and all(name in message for name in leaked)
    assert "biased" in evaluate_run(dataset, run, device="cpu", allow_leaks=True).warnings[0]


def test_untuned_detr_keeps_its_classes_and_becomes_a_row(tmp_path):
    dataset, output = write_split(tmp_path / "dataset"), tmp_path / "zero-shot"
    result = evaluate_model(dataset, CHECKPOINT, output, class_map={"owl": "moth"}, **OPTIONS)
    assert result.class_overlap.unmatched_detector_classes == ("object",)
    assert result.class_overlap.unmatched_dataset_classes == ("SeaHorse",)
    assert evaluate_results(dataset, result.results[0]).class_agnostic == result.class_agnostic
    evaluate_model(write_split(tmp_path / "other", seed=1), CHECKPOINT, output, **OPTIONS)
    first, second = compare_methods([output]).cells
    assert (first.method, first.dataset, second.dataset) == ("zero-shot", "dataset", "other")
    assert first.per_seed[0]["parameters"] == result.parameters > 0
    with pytest.raises(RcodError, match="--image-size 64"):
        evaluate_model(dataset, CHECKPOINT, output)
    with pytest.raises(RcodError, match="not empty"):
        evaluate_model(dataset, CHECKPOINT, tmp_path)
    with pytest.raises(RcodError, match="rcod eval --run"):
        evaluate_model(dataset, FIXTURES / "run-seeds/seed-5/model", output)


def test_predictions_of_an_untuned_checkpoint_can_be_scored(tmp_path):
    dataset, output = write_split(tmp_path / "dataset"), tmp_path / "predictions"
    result = predict(CHECKPOINT, dataset / "test", output, threshold=0, pictures=False, **OPTIONS)
    labels = [box.label for prediction in result.photos for box in prediction.boxes]
    assert labels and set(labels) <= {"object", "crab", "owl"}
    evaluation = evaluate_results(dataset, result.file)
    assert (evaluation.detections, evaluation.warnings) == (len(labels), ())
    assert evaluation.class_overlap.unmatched_detector_classes == ("object", "owl")
    with pytest.raises(RcodError, match="fixed classes"):
        predict(CHECKPOINT, dataset / "test", output, classes=["moth"], **OPTIONS)
    with pytest.raises(RcodError, match="is not a run"):
        predict("rcod-rnu", dataset / "test", output)
