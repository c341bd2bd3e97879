import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import save_image
from rcod_data.boxes import Box
from rcod_data.errors import RcodError
from rcod_data.sfr import build_sfr
from rcod_data.train import Settings
from rcod_data.train.data import StepDataset, StepPlan, StepSampler, build_loader
from rcod_data.train.distributed import DistributedContext
from rcod_data.train.models.noise import NoiseSampler
from rcod_data.train.samples import Sample
from rcod_data.train.training_set import read_training_set
from rcod_data.train.transforms import build_test_transform, plan_epoch, sample_train_transform

RED_BOX, GREEN_BOX = Box(x0=100, y0=60, x1=700, y1=500), Box(x0=900, y0=400, x1=1400, y1=880)


@pytest.fixture(scope="module")
def two_box_sample(tmp_path_factory):
    """An EXIF-rotated JPEG in which class 0 is a red box and class 1 a green one."""
    image, exif = Image.new("RGB", (1500, 900), "blue"), Image.Exif()
    image.paste((255, 0, 0), RED_BOX.corners)
    image.paste((0, 255, 0), GREEN_BOX.corners)
    exif[0x0112] = 6
    path = tmp_path_factory.mktemp("sample") / "image.jpg"
    rotated = image.transpose(Image.Transpose.ROTATE_90)
    save_image(path, rotated, exif=exif, subsampling=0, quality=95)
    boxes = RED_BOX, GREEN_BOX
    return Sample(id=1, path=path, width=1500, height=900, boxes=boxes, labels=(0, 1))


@given(st.integers(0, 10_000))
def test_boxes_follow_the_pixels_through_augmentation_and_onto_canvases(two_box_sample, seed):
    settings = Settings(sfr="online", image_size=200)
    item = sample_train_transform(two_box_sample, settings, random.Random(seed))
    batches = StepDataset(settings, 224)[StepPlan(seed, [item])].batches
    assert [count for batch in batches[1:] for count in batch.box_counts] == [2, 2, 2]
    for batch in batches:
        for pixels, size, labels, boxes, count in zip(*batch[:5], strict=True):
            for label, box in zip(labels[:count], boxes[:count], strict=True):
                if (box[2:] * size).min() > 3:
                    rows, columns = np.nonzero(pixels[..., label].numpy() > 127)
                    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                    corners = [(box[:2] + sign * box[2:]) * size for sign in (-0.5, 0.5)]
                    assert np.concatenate(corners) == pytest.approx(expected, abs=1.5)


@given(st.integers(1, 6000), st.integers(1, 6000), st.integers(0, 99), st.booleans())
def test_sizes_are_bounded_and_canvases_are_never_cropped(width, height, seed, is_canvas):
    sample = Sample(id=1, path=None, width=width, height=height, is_canvas=is_canvas)
    item = sample_train_transform(sample, Settings(image_size=400), random.Random(seed))
    assert 1 <= min(item.size) <= 400 and max(item.size) <= 667
    assert item.crop_box.intersection(sample.bounds) == item.crop_box
    assert item.crop_box == sample.bounds or not is_canvas


@pytest.mark.parametrize(("width", "expected_size"), [(800, (1067, 800)), (2000, (1333, 400))])
def test_test_size_is_800_by_at_most_1333(width, expected_size):
    sample = Sample(id=1, path=None, width=width, height=600)
    assert build_test_transform(sample, 800).size == expected_size


@given(st.integers(1, 300), st.integers(1, 5))
def test_epoch_contains_every_sample_once(count, batch_size):
    samples = [Sample(id=id, path=None, width=640, height=480) for id in range(count)]
    batches = plan_epoch(samples, Settings(batch_size=batch_size), 0)
    assert sorted(item.sample.id for batch in batches for item in batch) == list(range(count))
    assert Counter(map(len, batches))[batch_size] == count // batch_size


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_worker_processes_load_the_same_steps_from_any_position(demo):
    settings = Settings(sfr="online", image_size=96)
    cpu, samples = torch.device("cpu"), read_training_set(demo, settings).samples
    dataset = StepDataset(settings, 96, NoiseSampler(3, (0.1,)))
    sampler = StepSampler(samples, settings, DistributedContext(cpu))
    loaders = [build_loader(dataset, sampler, device) for device in (torch.device("cuda"), cpu)]
    for start_step, step_count in ((3, 2), (5, 5)):
        sampler.start_step = start_step
        actual, expected = ([step.batches for step in loader] for loader in loaders)
        assert len(actual) == step_count
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@given(st.lists(st.integers(0, 130), min_size=1, max_size=3), st.integers(0, 999))
def test_each_denoising_group_has_a_positive_and_a_negative_per_box(box_counts, seed):
    torch.manual_seed(seed)
    shape = len(box_counts), max(box_counts)
    labels = torch.randint(7, shape)
    boxes = torch.cat([0.4 + 0.2 * torch.rand(*shape, 2), 0.05 + 0.1 * torch.rand(*shape, 2)], -1)
    noise = NoiseSampler(7, (0.0, 0.2)).sample_noise(labels, boxes, box_counts, seed)
    for row, count in enumerate(min(count, 100) for count in box_counts):
        groups, group_count = noise.groups[row], 100 // count if count else 0
        assert Counter(groups[groups >= 0].tolist()) == dict.fromkeys(range(group_count), 2 * count)
        assert noise.loss_weights[row].sum() == pytest.approx(2 * count, rel=1e-4)
        used = slice(group_count * count)
        assert noise.target_labels[row, used].equal(labels[row, :count].repeat(group_count))
        assert noise.target_boxes[row, used].equal(boxes[row, :count].repeat(group_count, 1))
        assert (noise.target_labels[row, 100:] == 7).all()
        targets = noise.target_boxes[row, used]
        for start, (low, high) in ((0, (0, 0.5)), (100, (0.5, 1))):
            noisy = noise.boxes[row, start:][used]
            edges = [box[:, :2] + box[:, 2:] / 2 for box in (noisy, targets)]
            shifts = ((edges[0] - edges[1]).abs() / targets[:, 2:])[noisy[:, 2:] > 2e-3]
            assert ((low - 1e-3 <= shifts) & (shifts <= high + 1e-3)).all()


def test_labels_are_flipped_and_paths_dropped_at_the_authors_rates():
    labels, boxes = torch.zeros(500, 1, dtype=torch.long), torch.full((500, 1, 4), 0.5)
    noise = NoiseSampler(50, (0.0, 0.2)).sample_noise(labels, boxes, [1] * 500, 0)
    assert (noise.labels != 0).float().mean() == pytest.approx(0.25 * 49 / 50, abs=0.01)
    assert (noise.drop_path_scales[:, 0] == 1).all()
    assert noise.drop_path_scales[:, 1].unique().tolist() == [0, 1.25]
    assert noise.drop_path_scales[:, 1].mean() == pytest.approx(1, abs=0.05)


def test_offline_canvases_are_the_default_only_while_they_are_current(dataset):
    assert read_training_set(dataset, Settings()).sfr == "online"
    canvas_count = sum(build_sfr(dataset).canvases.values())
    training_set = read_training_set(dataset, Settings())
    assert (training_set.sfr, training_set.canvas_count) == ("offline", canvas_count)
    assert len(training_set.samples) == 9 + canvas_count
    assert read_training_set(dataset, Settings(tune="reference")).sfr == "off"
    with (dataset / "train.json").open("a") as file:
        file.write("\n")
    assert read_training_set(dataset, Settings()).sfr == "online"
    with pytest.raises(RcodError, match="stale"):
        read_training_set(dataset, Settings(sfr="offline"))


def test_negatives_are_kept_and_unannotated_objects_and_invalid_files_are_not(dataset):
    coco = json.loads((dataset / "train.json").read_bytes())
    crowded, unannotated, missing, resized, escaping = coco["images"][:5]
    for annotation in coco["annotations"]:
        annotation["iscrowd"] = int(annotation["image_id"] == crowded["id"])
    unannotated["unboxed_object"], resized["width"], escaping["file_name"] = True, 99, "../a.jpg"
    (dataset / "train" / missing["file_name"]).unlink()
    (dataset / "train.json").write_text(json.dumps(coco))
    training_set = read_training_set(dataset, Settings(sfr="off"))
    assert [bool(sample.boxes) for sample in training_set.samples] == [False, *[True] * 4]
    expected_names = [image["file_name"] for image in (missing, resized, escaping)]
    assert [item.file for item in training_set.skipped] == expected_names


def test_marked_duplicates_and_canvases_with_their_tiles_are_skipped(dataset):
    coco = json.loads((dataset / "train.json").read_bytes())
    duplicate = coco["images"][0]
    duplicate["duplicate_of"] = "test/a.jpg"
    (dataset / "train.json").write_text(json.dumps(coco))
    build_sfr(dataset, keep_duplicates=True)
    tiles = json.loads((dataset / "train_sfr.json").read_bytes())["annotations"]
    box_ids = {box["id"] for box in coco["annotations"] if box["image_id"] == duplicate["id"]}
    leaked_ids = {tile["image_id"] for tile in tiles if tile.get("source_id") in box_ids}
    default, complete = (
        read_training_set(dataset, Settings(keep_duplicates=keeps)) for keeps in (False, True)
    )
    assert (default.skipped_duplicates, complete.skipped_duplicates) == (1, 0)
    omitted_ids = {s.id for s in complete.samples} - {s.id for s in default.samples}
    assert omitted_ids == {duplicate["id"], *leaked_ids} and len(leaked_ids) >= 3
