"""Every value that release 0.1.0 stored in a run or in predictions survives opening."""

import json

import pytest
import torch

from helpers import read_directory_tree, read_training_log
from rcod_data.dataset import sync_dataset
from rcod_data.train import Settings, evaluate_run, predict, run_settings, train

# The loss of the second epoch when release 0.1.0 itself resumes each run.
EXPECTED_LOSSES = {"agp": 3.96015, "adapter": 3.9232}


def test_every_setting_is_read(released):
    assert run_settings(released / "run-seeds") == Settings(
        model=f"{released.as_posix()}/detr",
        tune="adapter",
        agp_lambda=0.5,
        agp_scales="gradient",
        train_text=True,
        sfr="offline",
        grids=(2, 3),
        epochs=2,
        batch_size=3,
        learning_rate=1e-3,
        image_size=96,
        augment=False,
        precision="fp32",
        seed=5,
        seeds=2,
    )


def test_finished_run_keeps_its_outcomes_and_scores(released, imported_dataset):
    run = released / "run-seeds"
    scores = json.loads((run / "scores.json").read_bytes())
    outcomes = [json.loads(path.read_bytes()) for path in sorted(run.glob("*/outcome.json"))]
    result = train(imported_dataset, run, resume=True, device="cpu")
    assert result.kept_epochs == tuple(outcome["kept_epoch"] for outcome in outcomes)
    assert result.losses == tuple(outcome["loss"] for outcome in outcomes)
    assert outcomes[0]["skipped"][0]["message"] in [item.message for item in result.skipped]
    assert result.scores.mAP == pytest.approx(scores["mAP"])
    evaluation = evaluate_run(imported_dataset, run, device="cpu")
    assert evaluation.class_agnostic.mAP == pytest.approx(scores["class_agnostic"]["mAP"])


@pytest.mark.parametrize("tune", ["agp", "adapter"])
def test_unfinished_run_resumes_from_its_checkpoint(released, imported_dataset, tune):
    run = released / f"run-unfinished-{tune}"
    progress = torch.load(run / "checkpoint.pt")["progress"]
    result = train(imported_dataset, run, resume=True, device="cpu")
    first_epoch, second_epoch = read_training_log(run)
    assert first_epoch == progress["epochs"][0]
    assert second_epoch["images"] == 16
    assert second_epoch["loss"] == pytest.approx(EXPECTED_LOSSES[tune], rel=1e-3)
    assert progress["skipped"].keys() <= {item.message for item in result.skipped}


@pytest.mark.parametrize("is_migrated", [False, True])
def test_saved_review_or_migration_does_not_block_resuming(released, request, is_migrated):
    if is_migrated:
        sync_dataset(request.getfixturevalue("imported_dataset"))
    run = released / "run-unfinished-agp"
    result = train(released / "dataset", run, resume=True, device="cpu")
    assert result.losses == pytest.approx([EXPECTED_LOSSES["agp"]], rel=1e-3)


def test_predictions_are_reproduced_and_replaced(released):
    output = released / "predictions"
    (expected,) = json.loads((output / "predictions.json").read_bytes())["photos"]
    image_path = released / expected["file"]
    predict(released / "run-seeds", image_path, output, threshold=0, pictures=False, device="cpu")
    content = json.loads((output / "predictions.json").read_bytes())
    (actual,) = content["photos"]
    assert set(read_directory_tree(output)) == {"predictions.json"}
    assert content.keys() >= {"run", "threshold", "photos"} and actual.keys() >= expected.keys()
    for actual_box, expected_box in zip(actual["boxes"], expected["boxes"], strict=True):
        assert actual_box["label"] == expected_box["label"]
        assert actual_box["bbox"] == pytest.approx(expected_box["bbox"], abs=0.05)
        assert actual_box["score"] == pytest.approx(expected_box["score"], abs=1e-4)
