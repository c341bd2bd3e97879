"""Device selection, and training with several processes."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch

from helpers import read_training_log
from rcod_data.errors import RcodError
from rcod_data.train import Settings, evaluate_run, train
from rcod_data.train.distributed import init_distributed


def run_torchrun(*arguments):
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    command = [sys.executable, *launcher.split(), "-m", "rcod_cli", *map(str, arguments)]
    process = subprocess.run(
        [*command, "--device", "cpu", "--json"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Device: CPU") == 1
    return json.loads(process.stdout)  # which also shows that only one process printed


def test_two_processes_with_batch_1_equal_one_process_with_batch_2(models, dataset, tmp_path):
    coco = json.loads((dataset / "train.json").read_bytes())
    coco["images"] = coco["images"][:2]
    (dataset / "train.json").write_text(json.dumps(coco))
    model = shutil.copytree(models["detr"], tmp_path / "model")
    config = json.loads((model / "config.json").read_bytes())
    (model / "config.json").write_text(json.dumps({**config, "dropout": 0.0}))
    options = "--epochs 3 --image-size 96 --no-augment --sfr off --precision fp32 --batch-size 1"
    summary = run_torchrun(
        "train", dataset, "-o", tmp_path / "two", "--model", model, *options.split()
    )
    settings = Settings(**{**summary["settings"], "batch_size": 2, "grids": (2, 3, 4)})
    train(dataset, tmp_path / "one", settings, device="cpu")

    logs = [read_training_log(tmp_path / name) for name in ("one", "two")]
    for key in ("loss", "gradient_norm", "images"):
        expected, actual = ([metrics[key] for metrics in log] for log in logs)
        assert actual == pytest.approx(expected, rel=1e-3)
    detections = json.loads((tmp_path / "two/detections/test.json").read_bytes())
    assert list(Counter(detection["image_id"] for detection in detections).values()) == [60] * 3


def test_two_processes_handle_unequal_numbers_of_batches(models, dataset, tmp_path):
    """The last step has no image on one rank, and online SFR adds micro-batches on the other."""
    shutil.copy(dataset / "test.json", dataset / "val.json")
    shutil.copytree(dataset / "test", dataset / "val")
    options = "--model", models["dino"], "--epochs", 2, "--image-size", 96, "--tune", "reference"
    summary = run_torchrun("train", dataset, "-o", tmp_path / "run", *options, "--sfr", "online")
    assert [metrics["images"] for metrics in read_training_log(tmp_path / "run")] == [9 + 15] * 2
    expected = evaluate_run(dataset, tmp_path / "run", device="cpu")
    assert summary["scores"]["detections"] == expected.detections == 3 * 60
    assert summary["scores"]["mAP"] == pytest.approx(expected.mAP, abs=1e-3)


@pytest.mark.parametrize(("device_name", "gpu_count"), [("cuda:0", 4), ("auto", 1), ("cuda", 1)])
def test_several_ranks_on_one_gpu_are_rejected(monkeypatch, device_name, gpu_count):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    with pytest.raises(RcodError, match="would share one GPU"), init_distributed(device_name):
        pass


@pytest.mark.parametrize(
    ("is_built", "reason"), [(False, "built without CUDA"), (True, "CUDA_VISIBLE_DEVICES='' hides")]
)
def test_reason_for_using_no_gpu_is_reported(monkeypatch, is_built, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with init_distributed("auto") as context:
        assert context.device.type == "cpu" and reason in context.cpu_reason
    with pytest.raises(RcodError, match=reason), init_distributed("cuda"):
        pass
