"""An untuned Grounding DINO is prompted with a dataset's classes, or with a class list."""

from helpers import run_cli_json
from rcod_data.coco_dataset import open_split
from rcod_data.train import predict


def test_eval_prompts_with_the_classes_of_the_split(models, demo, tmp_path):
    options = ["--image-size", 64, "--device", "cpu"]
    summary = run_cli_json("eval", demo, "--model", models["dino"], *options, cwd=tmp_path)
    assert summary["results"] == ["rcod-zero-shot/dino/detections/test.json"]
    assert summary["images"] == len(open_split(demo, "test").coco.images)
    assert summary["detections"] > 0 == summary["unknown_class_detections"]
    assert summary["class_overlap"] is None


def test_predict_prompts_with_a_class_list(models, demo, tmp_path):
    classes = ["StickInsect", "moth"]
    result = predict(
        models["dino"], demo / "test", tmp_path, threshold=0, classes=classes, image_size=64
    )
    labels = {box.label for prediction in result.photos for box in prediction.boxes}
    assert labels and labels <= set(classes)
