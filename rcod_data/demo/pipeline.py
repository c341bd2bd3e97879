"""Every step except training, run on the synthetic dataset."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageFilter

from rcod_data.audit import check_dataset, write_report
from rcod_data.boxes import Box
from rcod_data.coco_dataset import load_annotated_images, open_split
from rcod_data.dataset import DatasetCounts, masks_to_boxes
from rcod_data.demo.synthetic import write_demo_source
from rcod_data.export import export_dataset
from rcod_data.io.files import write_file
from rcod_data.io.images import encode_image, load_image
from rcod_data.io.output_directory import MARKER_FILE, require_output_directory
from rcod_data.records import LabelledBox
from rcod_data.review import review
from rcod_data.sfr import build_sfr
from rcod_data.visualization import draw_boxes, make_image_grid

_VISUALIZED_IMAGE_COUNT = 8  # one of each kind of scene


@dataclass(frozen=True, slots=True)
class DemoResult:
    """The paths that `run_demo` wrote, and its counts."""

    download: Path  # the generated source dataset
    dataset: Path
    counts: DatasetCounts
    picture: Path  # a visualization of the boxes
    canvases: int
    faults: int  # errors plus leaks
    report: Path
    export: Path


def run_demo(output: str | Path = "rcod-demo", *, seed: int = 0) -> DemoResult:
    """Generate a source dataset, then convert, stage, build canvases, check, report and export.

    Args:
        output: A new or empty directory, or a previous demo.
        seed: Determines the generated images.

    Raises:
        RcodError: If `output` contains anything else.
    """
    directory = Path(output)
    source = directory / "download"
    is_managed = (directory / MARKER_FILE).exists() and source.is_dir()
    require_output_directory(directory, "a demo", is_managed=is_managed)
    write_file(directory / MARKER_FILE, b"", durable=False)
    dataset = masks_to_boxes(
        write_demo_source(source, seed=seed), directory / "rcod-dataset"
    ).dataset
    counts = review(dataset).counts
    canvas_counts = build_sfr(dataset, seed=seed).canvases
    check = check_dataset(dataset)
    report = write_report(dataset, directory / "report.html")
    export = export_dataset(dataset, directory / "yolo", format="yolo")
    visualization = _visualize_boxes(dataset, source / "Train/GT_Object")
    write_file(directory / "boxes.jpg", encode_image(visualization, ".jpg"))
    return DemoResult(
        download=source,
        dataset=dataset,
        counts=counts,
        picture=directory / "boxes.jpg",
        canvases=sum(canvas_counts.values()),
        faults=len(check.faults) + len(check.leaks),
        report=report.file,
        export=export.output,
    )


def _visualize_boxes(dataset: Path, mask_directory: Path) -> Image.Image:
    split = open_split(dataset, "train")
    class_names, (images, _) = split.coco.get_class_names(), load_annotated_images(split)
    images.sort(key=lambda image: int(image.path.stem.rpartition("-")[2]))
    visualizations = []
    for image in images[:_VISUALIZED_IMAGE_COUNT]:
        pixels, mask = load_image(image.path), load_image(mask_directory / f"{image.path.stem}.png")
        pixels.paste("white", mask=mask.convert("L").filter(ImageFilter.FIND_EDGES))
        suffix = " (flagged)" if image.image_info.review == "flagged" else ""
        boxes = [
            LabelledBox(
                Box.from_coco(annotation.bbox), class_names[annotation.category_id] + suffix
            )
            for annotation in image.annotations
        ]
        visualizations.append(draw_boxes(pixels, boxes))
    return make_image_grid(visualizations, columns=4, cell_size_wh=(360, 270))
