"""Whole runs on the small models: their directories, logs, resuming, seeds and datasets."""

import json
import shutil
import statistics
import subprocess
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import PROJECT, RCOD, read_directory_tree, read_training_log, run_cli
from rcod_data.coco_dataset import open_split
from rcod_data.dataset import masks_to_boxes, sync_dataset
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results, find_results
from rcod_data.evaluation.run_directory import read_training_digests
from rcod_data.review import review
from rcod_data.sfr import build_sfr
from rcod_data.train import Settings, engine, evaluate_run, run_settings, train, training_log


@pytest.fixture
def fast_settings(models):
    return Settings(model=str(models["dino"]), epochs=1, image_size=96, sfr="off")


def read_weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


def copy_test_to_val(dataset):
    shutil.copy(dataset / "test.json", dataset / "val.json")
    shutil.copytree(dataset / "test", dataset / "val")


def train_until_step(last_step, *arguments, **options):
    """Interrupt a run on the CPU after `last_step`, with a checkpoint every 10 steps."""
    record_step = training_log.TrainingLog.record_step

    def record_and_interrupt(log, *step):
        record_step(log, *step)
        if log.state.step == last_step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training_log, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(training_log.TrainingLog, "record_step", record_and_interrupt)
        train(*arguments, device="cpu", **options)


def test_command_needs_no_paths_and_no_test_split_and_never_overwrites(models, dataset, tmp_path):
    (dataset / "test.json").unlink()
    arguments = "train", "--model", models["detr"], "--epochs", 2, "--image-size", 96
    process = run_cli(*arguments, "--batch-size", 8, cwd=tmp_path)
    device_line, data_line, estimate_line, *epoch_lines = process.stderr.splitlines()
    assert "precision: " in device_line
    assert torch.cuda.is_available() or "No GPU is used: " in device_line
    assert "training images: 9, classes: 3, SFR: online" in data_line
    assert "4 of 4 steps to run, estimated time: " in estimate_line
    assert [line[:15] for line in epoch_lines] == ["Epoch 1/2: loss", "Epoch 2/2: loss"]
    assert "Nothing was scored" in process.stdout and "Peak memory" in process.stdout
    assert "Next: rcod predict rcod-run" in process.stdout
    run = tmp_path / "rcod-run"
    log = read_training_log(run)
    assert [(metrics["epoch"], metrics["images"] > 9) for metrics in log] == [(1, True), (2, True)]
    scalars = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("epoch/loss")
    assert [event.step for event in scalars] == [2, 4]
    assert [event.value for event in scalars] == pytest.approx([item["loss"] for item in log])
    assert 1e6 < json.loads((run / "outcome.json").read_bytes())["peak_memory_bytes"] < 8e9
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert not (run / "checkpoint.pt").exists()

    before = read_directory_tree(run)
    assert "never overwritten" in run_cli(*arguments, cwd=tmp_path, code=1).stderr
    process = run_cli(*arguments, "-o", dataset, "--resume", cwd=tmp_path, code=1)
    assert "is not a run" in process.stderr
    assert read_directory_tree(run) == before


def test_version_1_run_reproduces_its_detections(tmp_path):
    dataset, run = (
        shutil.copytree(PROJECT / "fixtures" / name, tmp_path / name)
        for name in ("dataset-v1", "run-v1")
    )
    assert run_settings(run).tune == "adapter"
    path = find_results(run, open_split(dataset, "test"))
    expected_detections = json.loads(path.read_bytes())
    path.unlink()
    (path,) = evaluate_run(dataset, run, device="cpu").results
    for actual, expected in zip(json.loads(path.read_bytes()), expected_detections, strict=True):
        assert actual["category_id"] == expected["category_id"]
        assert actual["bbox"] == pytest.approx(expected["bbox"], abs=0.05)
        assert actual["score"] == pytest.approx(expected["score"], abs=1e-4)


@pytest.mark.parametrize(
    ("model", "memory_limit", "message"),
    [
        ("no/such/model", None, "cannot be loaded"),
        (None, 0.5, "Raise --memory-limit"),
        (None, 0, "positive"),
    ],
)
def test_invalid_model_or_memory_limit_leaves_no_run(
    fast_settings, demo, tmp_path, model, memory_limit, message
):
    settings = replace(fast_settings, model=str(tmp_path / model)) if model else fast_settings
    with pytest.raises(RcodError, match=message):
        train(demo, tmp_path / "run", settings, memory_limit=memory_limit)
    assert not (tmp_path / "run").exists()


def test_resume_after_a_kill_gives_the_weights_of_an_uninterrupted_run(models, dataset, tmp_path):
    copy_test_to_val(dataset)
    killed, complete = tmp_path / "killed", tmp_path / "complete"
    command = [RCOD, "train", dataset, "-o", killed, "--model", models["detr"], "--device", "cpu"]
    with subprocess.Popen([*command, "--epochs", "3", "--image-size", "96"]) as process:
        while not (killed / "metrics.jsonl").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert len(read_training_log(killed)) < 3
    with pytest.raises(RcodError, match="has not finished"):
        evaluate_run(dataset, killed)

    actual = train(dataset, killed, resume=True, device="cpu")
    expected = train(dataset, complete, actual.settings, device="cpu")
    assert read_weights(killed) == read_weights(complete)
    assert (actual.losses, actual.scores) == (expected.losses, expected.scores)
    losses = [[item["loss"] for item in read_training_log(run)] for run in (killed, complete)]
    assert losses[0] == losses[1]


def test_resume_within_an_epoch_is_exact_and_keeps_the_memory_limit(
    fast_settings, demo, tmp_path, capsys
):
    settings = replace(fast_settings, epochs=2, batch_size=1, tune="reference")
    train_until_step(12, demo, tmp_path / "resumed", settings, memory_limit=2)
    assert torch.load(tmp_path / "resumed" / "checkpoint.pt")["progress"]["step"] == 10
    capsys.readouterr()
    train(demo, tmp_path / "resumed", resume=True, device="cpu")
    assert "memory limit: 2 GB" in capsys.readouterr().err
    train(demo, tmp_path / "complete", settings, device="cpu")
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "complete")


def test_resume_keeps_the_stored_settings_and_rejects_others(fast_settings, dataset, tmp_path):
    run = tmp_path / "run"
    train(dataset, run, fast_settings, resume=True)
    before = read_directory_tree(run)
    assert train(dataset, run, resume=True).settings.image_size == 96
    process = run_cli("train", dataset, "-o", run, "--resume", "--epochs", 5, code=1)
    assert "started with --epochs 1, not 5" in process.stderr
    path = dataset / "train.json"
    path.write_text(path.read_text().replace('"iscrowd": 0', '"iscrowd": 1', 1))
    with pytest.raises(RcodError, match="other data"):
        train(dataset, run, resume=True)
    assert read_directory_tree(run) == before


def edit_first_training_review(dataset, edit):
    """Stage every image, and apply `edit` to the review file of the first training image."""
    review(dataset, all_images=True)
    stem = min((dataset / "train").iterdir()).stem
    (path,) = (dataset / "review").rglob(f"{stem}.json")
    content = json.loads(path.read_bytes())
    edit(content)
    path.write_text(json.dumps(content))


def exclude_image(content):
    content["flags"]["exclude"] = True


def move_box(content):
    shape = next(shape for shape in content["shapes"] if shape["shape_type"] == "rectangle")
    shape["points"] = [[5, 5], [60, 50]]


def test_saved_reviews_are_imported_before_a_new_run(fast_settings, demo_source, tmp_path):
    dataset = tmp_path / "dataset"
    masks_to_boxes(demo_source, dataset)
    edit_first_training_review(dataset, exclude_image)
    settings = replace(fast_settings, model=fast_settings.model.removesuffix("dino") + "detr")
    assert train(dataset, tmp_path / "run", settings).images == 8


@pytest.mark.parametrize(("edit", "is_imported"), [(exclude_image, False), (move_box, True)])
def test_reviews_during_an_interruption_do_not_change_or_block_the_run(
    models, demo_source, tmp_path, edit, is_imported
):
    dataset = tmp_path / "dataset"
    masks_to_boxes(demo_source, dataset)
    build_sfr(dataset)
    settings = Settings(model=str(models["detr"]), epochs=1, batch_size=1, image_size=96)
    train(dataset, tmp_path / "complete", settings, device="cpu")
    train_until_step(11, dataset, tmp_path / "resumed", settings)
    digest = open_split(dataset, "train").digest
    edit_first_training_review(dataset, edit)
    if is_imported:
        sync_dataset(dataset)
        assert open_split(dataset, "train").digest != digest
    assert train(dataset, tmp_path / "resumed", resume=True, device="cpu").offline_canvases
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "complete")


def test_test_split_does_not_influence_the_weights(fast_settings, dataset, tmp_path):
    train(dataset, tmp_path / "with", fast_settings, device="cpu")
    (dataset / "test.json").unlink()
    assert train(dataset, tmp_path / "without", fast_settings, device="cpu").scores is None
    assert read_weights(tmp_path / "with") == read_weights(tmp_path / "without")


def test_copies_of_test_images_are_skipped_and_inherited_ones_rejected(
    fast_settings, dataset, tmp_path
):
    leaked_path, other_path = sorted((dataset / "train").iterdir())[:2]
    shutil.copy(min((dataset / "test").iterdir()), leaked_path)
    digests = {compute_file_digest(path) for path in (dataset / "train").iterdir()}
    result = train(dataset, tmp_path / "first", fast_settings)
    assert (result.images, result.skipped_duplicates) == (8, 1)
    assert read_training_digests(result.run) == digests - {compute_file_digest(leaked_path)}

    other_path.replace(max((dataset / "test").iterdir()))
    settings = replace(fast_settings, model=str(result.run))
    with pytest.raises(RcodError, match="was trained on 1 of the val or test images"):
        train(dataset, tmp_path / "second", settings)
    result = train(dataset, tmp_path / "second", replace(settings, keep_duplicates=True))
    assert (result.images, result.skipped_duplicates) == (8, 0)
    assert read_training_digests(result.run) == digests


@pytest.mark.parametrize(
    ("coco_pattern", "directory_pattern", "val_name"),
    [
        ("annotations/instances_{}2017.json", "{}2017", "val"),
        ("{}/_annotations.coco.json", "{}", "valid"),
    ],
)
def test_other_layouts_with_string_ids_are_trained_and_evaluated(
    fast_settings, demo, tmp_path, coco_pattern, directory_pattern, val_name
):
    dataset = tmp_path / "dataset"
    for source_name, name in (("train", "train"), ("test", val_name)):
        coco = json.loads((demo / f"{source_name}.json").read_bytes())
        for records, key in ((coco["images"], "id"), (coco["annotations"], "image_id")):
            for record in records:
                record[key] = f"image-{record[key]}"
        shutil.copytree(demo / source_name, dataset / directory_pattern.format(name))
        (dataset / coco_pattern.format(name)).parent.mkdir(exist_ok=True)
        (dataset / coco_pattern.format(name)).write_text(json.dumps(coco))
    result = train(dataset, tmp_path / "run", fast_settings)
    assert (result.images, result.split, result.skipped) == (9, "val", ())
    assert (result.scores.images, result.scores.detections) == (3, 3 * 60)


def test_val_split_selects_the_kept_epoch(fast_settings, dataset, tmp_path, monkeypatch):
    copy_test_to_val(dataset)
    epoch_scores, score_detections = [], engine.score_detections

    def prefer_second_epoch(coco, detections):
        epoch_scores.append([detection.score for detection in detections])
        mean_ap = [0.2, 0.6, 0.4][len(epoch_scores) - 1]
        return replace(score_detections(coco, detections), mAP=mean_ap)

    monkeypatch.setattr(engine, "score_detections", prefer_second_epoch)
    result = train(dataset, tmp_path / "run", replace(fast_settings, epochs=3))
    assert result.kept_epochs == (2,)
    assert [metrics["val_mAP"] for metrics in read_training_log(result.run)] == [0.2, 0.6, 0.4]
    detections = json.loads(find_results(result.run, open_split(dataset, "test")).read_bytes())
    kept_scores = pytest.approx([detection["score"] for detection in detections], rel=1e-4)
    assert [scores == kept_scores for scores in epoch_scores] == [False, True, False]


def test_seeds_give_a_mean_and_deviation_and_each_equals_a_single_run(
    fast_settings, demo, tmp_path
):
    run, settings = tmp_path / "run", replace(fast_settings, tune="adapter")
    scores = train(demo, run, replace(settings, seeds=2), device="cpu").scores
    values = [evaluate_results(demo, run / f"seed-{n}/detections/test.json").AP50 for n in (0, 1)]
    assert pytest.approx(statistics.mean(values)) == scores.AP50
    assert pytest.approx(statistics.stdev(values)) == scores.std.AP50
    assert evaluate_run(demo, run, device="cpu").per_seed == scores.per_seed
    assert read_training_digests(run) == read_training_digests(run / "seed-1") != set()
    single = train(demo, tmp_path / "single", replace(settings, seed=1), device="cpu").run
    assert read_weights(run / "seed-0") != read_weights(run / "seed-1") == read_weights(single)


def test_non_finite_loss_stops_the_run(fast_settings, models, demo, tmp_path):
    model = shutil.copytree(models["dino"], tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["model.level_embed"][0, 0] = torch.nan
    save_file(weights, model / "model.safetensors")
    with pytest.raises(RcodError, match="stopped being finite"):
        train(demo, tmp_path / "run", replace(fast_settings, model=str(model)))
    assert not (tmp_path / "run" / "model").exists()


def test_unreadable_images_are_named_and_the_rest_are_used(fast_settings, dataset, tmp_path):
    truncated, missing = (min((dataset / split).iterdir()) for split in ("train", "test"))
    truncated.write_bytes(truncated.read_bytes()[:3000])
    missing.unlink()
    result = train(dataset, tmp_path / "run", fast_settings)
    assert (result.images, result.scores.images) == (8, 3)
    assert [item.file for item in result.skipped] == [truncated.name, missing.name]
