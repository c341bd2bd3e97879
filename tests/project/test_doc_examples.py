"""Every example in the manual runs, on synthetic data and with tiny models."""

import json
import re
import shutil
from pathlib import Path

import pytest
import transformers
import typer
from typer.testing import CliRunner

from coco_factory import make_coco_dataset, make_textured_image
from docs_helpers import PAGES, list_code_blocks, list_commands, list_examples
from helpers import PROJECT
from model_factory import save_detr, save_grounding_dino
from rcod_cli.app import app
from rcod_data.dataset import masks_to_boxes
from rcod_data.demo import write_demo_source
from rcod_data.review import review
from review_helpers import edit_review_file

DETR, GROUNDING_DINO = "facebook/detr-resnet-50", "IDEA-Research/grounding-dino-tiny"
TRAINING_OPTIONS = ["--epochs", "1", "--image-size", "96", "--seeds", "1", "--device", "cpu"]
COMMANDS = typer.main.get_command(app).commands
REFERENCE_PAGES = [
    page
    for page in PAGES
    if page.name not in ("walkthroughs.md", "experiments.md")
    and list_examples(page.read_text(encoding="utf-8"))
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    return {
        DETR: save_detr(root / "detr"),
        GROUNDING_DINO: save_grounding_dino(root / "dino", tokenizer=tokenizer),
    }


def write_converted_source(directory, seed):
    source = write_demo_source(directory, count=8, seed=seed)
    return masks_to_boxes(source, source / "rcod-dataset").dataset


def write_results(dataset, path):
    annotations = json.loads((dataset / "test.json").read_bytes())["annotations"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([annotation | {"score": 1} for annotation in annotations]))


def write_unlabelled_source(directory, seed, stem_format, image_directory):
    """Write demo images under the file names of NC4K or CAMO."""
    source = write_demo_source(directory / "demo", count=8, seed=seed)
    for number, image_path in enumerate(sorted(source.rglob("*.jpg")), 1):
        mask_path = image_path.parents[1] / "GT_Object" / f"{image_path.stem}.png"
        for path, target in (
            (image_path, directory / image_directory),
            (mask_path, directory / "GT"),
        ):
            target.mkdir(parents=True, exist_ok=True)
            path.rename(target / f"{stem_format.format(number)}{path.suffix}")
    shutil.rmtree(source)


def write_walkthrough_inputs(root):
    write_demo_source(root / "COD10K-v3", count=8)
    write_unlabelled_source(root / "NC4K", 1, "{}", "Imgs")
    write_unlabelled_source(root / "CAMO", 2, "camourflage_{:05}", "Images/Train")
    images = {f"{number}.jpg": make_textured_image(number) for number in range(1, 9)}
    splits = {"train": dict(list(images.items())[:5]), "test": dict(list(images.items())[5:])}
    make_coco_dataset(root / "NC4K-D", **splits)
    dataset = make_coco_dataset(root / "my-dataset", **splits)
    for split in splits:
        (dataset / f"{split}.json").rename(dataset / split / "_annotations.coco.json")


def write_page_inputs(page_name, directory):
    """Write a converted source to `directory`, and the other paths that the page refers to."""
    dataset = write_converted_source(directory, 0)
    write_results(dataset, directory / "detections.json")
    (directory / "synonyms.csv").write_text("StarFish,starfish\n")
    if page_name == "check.md":
        write_converted_source(directory.with_name("chameleon"), 1)
    elif page_name == "evaluation.md":
        shutil.copytree(write_converted_source(directory.with_name("nc4k"), 1), "nc4k-dataset")
        shutil.copytree(dataset / "test", "images")
        shutil.copy(next(Path("images").iterdir()), "one-more.jpg")
        run_command(["train", "--model", DETR])
        for name in ("plain", "cafr"):
            shutil.copytree("rcod-run", name)


def label_all_boxes():
    """Stand in for an annotator of NC4K or CAMO."""
    review("rcod-dataset", all_images=True)
    for index, path in enumerate(sorted(Path("rcod-dataset/review").rglob("*.json"))):
        edit_review_file(path, label=("cat", "owl")[index % 2], reviewed=True)


def run_command(arguments):
    name, *options = arguments
    if "--labelme" in options or "--browser" in options:
        COMMANDS[name].make_context(name, options)
        return
    if name == "train":
        options += TRAINING_OPTIONS
    elif name == "predict" or "--model" in options:
        options += ["--image-size", "96"]
    result = CliRunner().invoke(app, [name, *options], catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)


@pytest.fixture
def enter_directory(models, monkeypatch):
    """Return a function that enters a directory in which the hub's names are local paths."""

    def enter(directory):
        for name, checkpoint in models.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).symlink_to(checkpoint)
        monkeypatch.chdir(directory)

    return enter


def read_page(name):
    return (PROJECT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", REFERENCE_PAGES, ids=lambda page: page.name)
def test_examples_of_page_run(page, enter_directory, tmp_path):
    enter_directory(tmp_path / "source")
    write_page_inputs(page.name, tmp_path / "source")
    for example in list_examples(page.read_text(encoding="utf-8")):
        if page.name == "training.md":  # each example starts its own run
            shutil.rmtree("rcod-run", ignore_errors=True)
        if isinstance(example, str):
            exec(re.sub(r"epochs=\d+, image_size=\d+", "epochs=1, image_size=96", example), {})
        else:
            run_command(example)


def test_experiment_recipes_run(enter_directory, tmp_path):
    main_recipe, *recipes = list_code_blocks(read_page("experiments.md"))
    enter_directory(tmp_path)
    for seed, name in enumerate(("cod10k", "nc4k", "camo")):
        write_converted_source(tmp_path / name, seed)
    for arguments in list_commands(main_recipe[1]):
        run_command(arguments)

    enter_directory(tmp_path / "source")
    write_page_inputs("experiments.md", tmp_path / "source")
    for _, recipe in recipes:
        for arguments in list_commands(recipe):
            if arguments[0] == "compare":  # MMDetection writes these files
                for path in re.findall(r"=(\S+\.bbox\.json)", " ".join(arguments)):
                    write_results(Path("rcod-dataset"), Path(path))
            run_command(arguments)


def test_walkthroughs_run(enter_directory, tmp_path, monkeypatch):
    write_walkthrough_inputs(tmp_path)
    enter_directory(tmp_path)
    for section in read_page("walkthroughs.md").split("\n## ")[1:]:
        monkeypatch.chdir(tmp_path)
        for arguments in list_examples(section):
            if arguments[0] == "cd":
                enter_directory(tmp_path / arguments[1])
                continue
            run_command(arguments)
            if "--browser" in arguments:
                label_all_boxes()
