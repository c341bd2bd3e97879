from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from coco_factory import CocoSplitBuilder, get_annotation_color, make_exif, read_json
from helpers import read_directory_tree, run_cli, run_cli_json
from rcod_data.coco_dataset import get_sfr_status
from rcod_data.dataset import masks_to_boxes
from rcod_data.dataset.exclusions import exclude_images
from rcod_data.demo.synthetic import write_demo_source
from rcod_data.errors import RcodError
from rcod_data.sfr import Recipe, build_sfr, crop_cache, crop_extraction


def read_verified_tiles(root, tolerance=6):
    """Return the tiles, after asserting that each has its source's color and class."""
    coco = COCO(root / "train_sfr.json")
    tiles = [annotation for annotation in coco.anns.values() if "source_id" in annotation]
    for tile in tiles:
        image = coco.imgs[tile["image_id"]]
        pixels = np.asarray(Image.open(root / "train_sfr" / image["file_name"]), int)
        assert pixels.shape == (image["height"], image["width"], 3)
        x, y, width, height = map(round, tile["bbox"])
        displayed = np.median(pixels[y : y + height, x : x + width], axis=(0, 1))
        assert np.abs(displayed - get_annotation_color(tile["source_id"])).max() <= tolerance, tile
        assert tile["category_id"] == coco.anns[tile["source_id"]]["category_id"]
    return tiles


def test_command_follows_the_paper(tmp_path):
    root = CocoSplitBuilder(tmp_path / "rcod-dataset").add_many(12, boxes_each=3).add().write()
    CocoSplitBuilder(root, "test", first_id=100).add_many(2).write()
    before = read_directory_tree(root)
    summary = run_cli_json("build-sfr", "--grids", "2,3,4", cwd=tmp_path)
    assert summary["canvases"] == {"2": 9, "3": 5, "4": 3}
    assert (summary["originals"], summary["boxes"], summary["next"]) == (13, 36, "rcod train")
    tiles = read_verified_tiles(root)
    assert Counter(tile["source_id"] for tile in tiles) == dict.fromkeys(range(1, 37), 3)
    assert {(x % 200, y % 200, w, h) for x, y, w, h in (tile["bbox"] for tile in tiles)} == {
        (0, 0, 200, 200)
    }
    after = read_directory_tree(root)
    assert before.items() <= after.items()
    assert after["train_sfr/13.png"] == before["train/13.png"]
    assert Image.open(root / "train_sfr_preview.jpg").width > 1200


def test_empty_cells_are_black(tmp_path):
    build_sfr(CocoSplitBuilder(tmp_path).add_many(1).write(), recipe=Recipe(grids=(3,)))
    pixels = np.asarray(Image.open(next((tmp_path / "train_sfr").glob("sfr-*"))))
    assert (pixels.reshape(3, 200, 3, 200, 3).mean(axis=(1, 3, 4)) < 1).sum() == 8


def test_output_depends_on_seed_but_not_on_jobs_or_memory(tmp_path, monkeypatch):
    root = CocoSplitBuilder(tmp_path / "in").add_many(30, boxes_each=3).write()
    build_sfr(root, tmp_path / "one", jobs=1)
    build_sfr(root, tmp_path / "other", seed=1)
    monkeypatch.setattr(crop_cache, "MAX_MEMORY_BYTES", 20_000)
    build_sfr(root, tmp_path / "many", jobs=5)
    assert read_directory_tree(tmp_path / "one") == read_directory_tree(tmp_path / "many")
    plans = [
        read_json(tmp_path / name / "train_sfr.json")["annotations"] for name in ("one", "other")
    ]
    assert plans[0] != plans[1]


def test_image_is_decoded_once_for_all_boxes_and_cell_sizes(tmp_path, monkeypatch):
    decoded, decode_crops = [], crop_extraction.decode_crops

    def record_decoding(image, transforms):
        decoded.append(image.path)
        return decode_crops(image, transforms)

    monkeypatch.setattr(crop_extraction, "decode_crops", record_decoding)
    root = CocoSplitBuilder(tmp_path).add_many(20, boxes_each=3).write()
    build_sfr(root, recipe=Recipe(canvas_size=300), jobs=4)
    assert len(decoded) == len(set(decoded)) == 20
    assert {tile["bbox"][2] for tile in read_verified_tiles(root)} == {150, 100, 75}


def test_fractional_boxes_get_tiles_and_invalid_boxes_do_not(tmp_path):
    builder = CocoSplitBuilder(tmp_path, first_id=0)
    builder.add((10.4, 20.6, 30.3, 9.9), (140, -20, 90, 60), (70, 70, 1, 1), name="sub/dir/a.png")
    builder.add((3.2, 3.3, 0.2, 0.1), {"bbox": [20, 20, 30, 30], "iscrowd": 1}, (90, 9, 0, 5))
    builder.add((500, 5, 9, 9), {"bbox": [5, 5, 9, 9], "category_id": 1234})
    summary = build_sfr(builder.write())
    assert (summary.boxes, summary.unused_boxes) == (4, 4)
    assert {tile["source_id"] for tile in read_verified_tiles(tmp_path)} == {0, 1, 2, 3}
    assert (tmp_path / "train_sfr/sub/dir/a.png").is_file()


def test_rotated_cmyk_and_palette_images_are_cropped_at_their_boxes(tmp_path):
    builder, box = CocoSplitBuilder(tmp_path), (8, 16, 48, 32)
    rotation = {"exif": make_exif(6), "quality": 98}
    builder.add(
        box, name="up.jpg", stored=lambda image: image.rotate(90, expand=True), options=rotation
    )
    builder.add(box, name="as-stored.jpg", options=rotation)
    rotation_180 = {"exif": make_exif(3), "quality": 98}
    builder.add(box, name="half.jpg", stored=lambda image: image.rotate(180), options=rotation_180)
    builder.add(box, name="cmyk.jpg", stored=lambda image: image.convert("CMYK"))
    builder.add(box, name="palette.png", stored=lambda image: image.quantize())
    builder.add(box, name="png-inside.jpg", options={"format": "PNG"})
    assert build_sfr(builder.write()).skipped == []
    assert len(read_verified_tiles(tmp_path)) == 18
    for name in ("up.jpg", "as-stored.jpg", "half.jpg"):
        original = Image.open(tmp_path / "train_sfr" / name)
        assert original.size == (160, 120) and not original.getexif()
        assert sum(original.getpixel((30, 30))) > 150


def test_grayscale_jpeg_gives_a_gray_tile(tmp_path):
    grey = Image.new("L", (160, 120), 99)
    CocoSplitBuilder(tmp_path).add((8, 8, 50, 50), name="a.jpg", stored=lambda _: grey).write()
    build_sfr(tmp_path, recipe=Recipe(grids=(1,)))
    assert Image.open(next((tmp_path / "train_sfr").glob("sfr-*"))).getpixel((9, 9)) == (99,) * 3


def test_margin_and_aspect_give_tight_boxes_for_objects_and_neighbors(tmp_path):
    CocoSplitBuilder(tmp_path).add((40, 40, 40, 20), (90, 40, 60, 20)).write()
    run_cli("build-sfr", tmp_path, "--grids", "1", "--margin", "0.5", "--keep-aspect")
    tiles = read_verified_tiles(tmp_path)
    primary_tile = next(
        tile for tile in tiles if tile["source_id"] == 1 and "sfr_neighbour" not in tile
    )
    (neighbour,) = (
        tile
        for tile in tiles
        if tile["image_id"] == primary_tile["image_id"] and tile is not primary_tile
    )
    assert (primary_tile["bbox"], neighbour["bbox"]) == ([50, 75, 100, 50], [175, 75, 25, 50])
    assert neighbour["sfr_neighbour"] and neighbour["source_id"] == 2


def test_invalid_images_are_skipped_and_reported(tmp_path):
    builder, box = CocoSplitBuilder(tmp_path / "in").add_many(5), (5, 5, 30, 30)
    builder.add(box, name="gone.png").add(box, name="cut.jpg").add(box, name="size.png", width=99)
    root = builder.add(box, name="../outside.png").add(name="no-box.png").write()
    (root / "train/gone.png").unlink()
    (root / "train/no-box.png").write_text("not a picture")
    (root / "train/cut.jpg").write_bytes((root / "train/cut.jpg").read_bytes()[:-150])
    process = run_cli("build-sfr", root, "-o", tmp_path / "out", code=1)
    assert all(
        name in process.stdout for name in ("gone", "cut.jpg", "size.png", "outside", "no-box")
    )
    tiles = read_verified_tiles(tmp_path / "out")
    assert Counter(tile["source_id"] for tile in tiles) == dict.fromkeys(range(1, 6), 3)
    listed = {image["file_name"] for image in read_json(tmp_path / "out/train_sfr.json")["images"]}
    assert listed == set(read_directory_tree(tmp_path / "out/train_sfr"))
    assert not (tmp_path / "out/outside.png").exists()


def test_excluding_an_image_makes_canvases_stale_and_a_rerun_omits_it(tmp_path):
    root = tmp_path / "dataset"
    masks_to_boxes(write_demo_source(tmp_path / "download", count=8), root)
    build_sfr(root)
    assert get_sfr_status(root) == "current"
    name = read_json(root / "train.json")["images"][0]["file_name"]
    exclude_images(root, {("train", name): "a leak"})
    assert get_sfr_status(root) == "stale"
    build_sfr(root)
    assert get_sfr_status(root) == "current" and not (root / "train_sfr" / name).exists()


def test_duplicate_ids_and_a_split_without_boxes_are_rejected(tmp_path):
    with pytest.raises(RcodError, match="has no boxes"):
        build_sfr(CocoSplitBuilder(tmp_path).add().write())
    with pytest.raises(RcodError, match="2 annotations have the id 1"):
        build_sfr(
            CocoSplitBuilder(tmp_path).add((1, 1, 5, 5), {"id": 1, "bbox": [9, 9, 5, 5]}).write()
        )


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--grids", "2,x"], 2, "list of integers"),
        (["--grids", "500"], 1, "500×500"),
        (["--cell-size", "9", "--canvas-size", "90"], 1, "not both"),
        (["nowhere"], 1, "rcod masks2boxes"),
    ],
)
def test_invalid_argument_is_reported_and_writes_nothing(tmp_path, arguments, code, message):
    assert message in run_cli("build-sfr", *arguments, cwd=tmp_path, code=code).stderr
    assert not any(tmp_path.iterdir())
