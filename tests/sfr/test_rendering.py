import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from coco_factory import CocoSplitBuilder, read_json
from helpers import save_image
from rcod_data.boxes import Box
from rcod_data.coco_dataset import AnnotatedImage
from rcod_data.formats.coco import CocoImage
from rcod_data.io.images import read_header
from rcod_data.sfr import Recipe, build_sfr, render_canvases
from rcod_data.sfr.crop_extraction import decode_crops
from rcod_data.sfr.plan import compute_tile_transform
from rcod_data.sfr.render import downscale_crop, resize_and_pad


def make_texture(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 24, width // 24, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("size", [(700, 700), (1000, 1000), (1500, 90), (90, 1500)])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_downscaling_averages_fine_stripes(tmp_path, size, suffix):
    stripes = np.indices(size[::-1])[int(size[0] >= size[1])] % 2 * 255
    image = Image.fromarray(stripes.astype(np.uint8)).convert("RGB")
    builder = CocoSplitBuilder(tmp_path).add(
        (0, 0, *size), name=f"a.{suffix}", size=size, stored=lambda _: image
    )
    build_sfr(builder.write(), recipe=Recipe(grids=(1,)))
    tile = np.asarray(Image.open(next((tmp_path / "train_sfr").glob("sfr-*"))))
    assert abs(tile.mean() - 127.5) < 3
    assert tile.std() < 30  # sampling gives 70 or more


@pytest.mark.parametrize("bbox", [(33, 21, 150, 90), (101, 55, 450, 410), (7, 9, 1690, 1650)])
@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"optimize": True}],
)
def test_partial_decoding_matches_full_decoding(tmp_path, bbox, options):
    size = (1703, 1801)
    path = save_image(tmp_path / "a.jpg", make_texture(*size), quality=92, **options)
    transform = compute_tile_transform(Box.from_coco(bbox), size, 200, Recipe())
    image = CocoImage(id=1, file_name="a.jpg", width=size[0], height=size[1])
    (crop,) = decode_crops(AnnotatedImage(image, [], path, read_header(path)), [transform])
    assert crop.base is not None and max(crop.shape) < 400  # the partial decoder was used
    tile = resize_and_pad(downscale_crop(crop, transform), transform, 200).astype(int)
    full_image = Image.open(path).crop(transform.crop_box.corners)
    resampling = Image.Resampling.BOX if bbox[2] > 200 else Image.Resampling.BILINEAR
    reference = np.asarray(full_image.resize((200, 200), resampling), int)
    error, one_pixel_off = np.abs(tile - reference), np.abs(reference[1:, 1:] - reference[:-1, :-1])
    assert error.mean() < 0.6 * one_pixel_off.mean()  # a scaled crop moves by up to half a pixel
    assert error[-1].mean() < 2 * error.mean() + 1


@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe(margin=0.3, keep_aspect=True, canvas_size=500)]
)
def test_online_canvases_equal_offline_canvases(tmp_path, recipe):
    root = CocoSplitBuilder(tmp_path).add_many(6, boxes_each=3).write()
    train = read_json(root / "train.json")
    images = [
        np.asarray(Image.open(root / "train" / image_info["file_name"]))
        for image_info in train["images"]
    ]
    boxes = [
        [
            Box.from_coco(annotation["bbox"])
            for annotation in train["annotations"]
            if annotation["image_id"] == image["id"]
        ]
        for image in train["images"]
    ]
    coco = read_json(build_sfr(root, recipe=recipe, seed=5).file)
    online = render_canvases(images, boxes, recipe, seed=5)
    for canvas, image in zip(online, coco["images"][6:], strict=True):
        saved = np.asarray(Image.open(root / "train_sfr" / image["file_name"]), int)
        assert np.abs(saved - canvas.pixels).mean() < 2
        tiles = [
            annotation
            for annotation in coco["annotations"]
            if annotation["image_id"] == image["id"]
        ]
        for label, tile in zip(canvas.labels, tiles, strict=True):
            assert label.box.to_coco() == pytest.approx(tile["bbox"], abs=0.011)
            assert 1 + 3 * label.photo + label.index == tile["source_id"]


def test_batch_without_valid_boxes_gives_no_canvas():
    outside = Box(x0=50, y0=0, x1=60, y1=5)
    assert render_canvases([np.zeros((9, 9, 3), np.uint8)] * 2, [[], [outside]], Recipe(), 0) == []


def test_sfr_does_not_import_torch():
    script = "import sys, rcod_data.sfr; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("left", range(4))
def test_narrow_box_survives_decoding_at_half_scale(tmp_path, left):
    root = CocoSplitBuilder(tmp_path).add((left, 0, 2, 400), name="a.jpg", size=(64, 400)).write()
    coco = read_json(build_sfr(root, recipe=Recipe(grids=(1,), keep_aspect=True)).file)
    assert coco["annotations"][-1]["bbox"] == [99, 0, 1, 200]
