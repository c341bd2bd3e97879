"""Detection on images that belong to no dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rcod_data.boxes import Box
from rcod_data.errors import RcodError, SkippedFile, require_extra
from rcod_data.evaluation.results_file import (
    PREDICTIONS_FILE,
    ImagePrediction,
    PredictedBox,
    PredictionsFile,
)
from rcod_data.evaluation.run_directory import RUN_FILE, list_seed_directories
from rcod_data.evaluation_config import DEFAULT_THRESHOLD
from rcod_data.formats.stems import StemAllocator
from rcod_data.io.files import write_file
from rcod_data.io.images import IMAGE_SUFFIXES, encode_image, load_image, read_header
from rcod_data.io.output_directory import (
    STAGING_DIRECTORY,
    replace_directory,
    require_output_directory,
)
from rcod_data.io.paths import walk_directory
from rcod_data.io.reading import read_json
from rcod_data.parallel import map_threads
from rcod_data.records import LabelledBox
from rcod_data.sources.class_lists import read_class_list
from rcod_data.train.model_source import ModelSource, open_checkpoint, open_run
from rcod_data.train.run_directory import write_json
from rcod_data.train.samples import Sample, partition_skipped
from rcod_data.visualization import draw_boxes

_VISUALIZATION_DIRECTORY = "pictures"


@dataclass(frozen=True, kw_only=True)
class PredictionResult:
    """The result of `predict`."""

    file: Path  # the JSON file that lists `photos`
    photos: tuple[ImagePrediction, ...]
    skipped: tuple[SkippedFile, ...]


def predict(
    run: str | Path,
    images: str | Path | Iterable[str | Path],
    output: str | Path = "rcod-predictions",
    *,
    threshold: float = DEFAULT_THRESHOLD,
    pictures: bool = True,
    classes: Sequence[str] | None = None,
    image_size: int | None = None,
    device: str = "auto",
) -> PredictionResult:
    """Detect objects, and write the boxes as JSON and as visualizations.

    Args:
        run: A finished run, of which the first seed is used, or an untuned checkpoint: a name on
            the Hugging Face Hub or a directory.
        images: Image files, or directories that are searched recursively.
        output: A new or empty directory, or one with previous predictions.
        threshold: The minimum score of a box.
        pictures: Whether to draw the boxes on a copy of each image.
        classes: The prompt of an untuned Grounding DINO. By default COD10K's classes.
        image_size: The short edge that images are scaled to. By default that of training.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Raises:
        RcodError: If a parameter is invalid, the model cannot be loaded or no image is readable.
    """
    if not 0 <= threshold <= 1:
        raise RcodError(f"--threshold must be from 0 to 1, got {threshold}.")
    source, output = _open_model(run, classes, image_size), Path(output)
    if not (output / STAGING_DIRECTORY).exists():
        _list_previous_files(output)  # rejects an unmanaged directory before the slow part
    paths = _list_images([images] if isinstance(images, str | Path) else images, output)
    samples, skipped = partition_skipped(map_threads(_read_sample, list(enumerate(paths)), None))
    if not samples:
        raise RcodError(skipped[0].message)
    with require_extra("train"):
        from rcod_data.train.distributed import init_distributed
        from rcod_data.train.inference import detect_images
    predictions_by_id = {}
    with init_distributed(device) as context:
        detector = source.load_detector().to(context.device)
        if classes and list(classes) != list(detector.classes):
            raise RcodError(
                f"{run}: has fixed classes. --classes is for an untuned Grounding DINO."
            )
        for item in detect_images(detector, samples, source.image_size, "Predicting"):
            if isinstance(item, SkippedFile):
                skipped.append(item)
            else:
                predictions_by_id[item[0].id] = _build_prediction(
                    *item, detector.classes, threshold
                )
    predictions = [predictions_by_id[key] for key in sorted(predictions_by_id)]
    content = PredictionsFile(
        run=source.model if source.is_zero_shot else str(Path(source.model).parent),
        threshold=threshold,
        classes=detector.classes,
        photos=tuple(_assign_visualization_paths(predictions) if pictures else predictions),
    )
    _write_predictions(output, content)
    return PredictionResult(
        file=output / PREDICTIONS_FILE, photos=content.photos, skipped=tuple(skipped)
    )


def _open_model(
    run: str | Path, classes: Sequence[str] | None, image_size: int | None
) -> ModelSource:
    path = Path(run)
    # A name on the Hub is "owner/name", so any other missing path is a mistyped run.
    is_hub_name = not path.exists() and not path.is_absolute() and len(path.parts) == 2
    if (path / RUN_FILE).is_file() or not (is_hub_name or (path / "config.json").is_file()):
        return open_run(list_seed_directories(path)[0], image_size)
    return open_checkpoint(run, classes or read_class_list("cod10k").names, image_size)


def _list_images(arguments: Iterable[str | Path], output: Path) -> list[Path]:
    image_paths, resolved_output = [], output.resolve()
    for path in map(Path, arguments):
        if path.resolve().is_relative_to(resolved_output):
            raise RcodError(f"{path}: is inside the output directory. Pass another one to -o.")
        contained_paths = sorted(
            file
            for parts, names in (walk_directory(path) if path.is_dir() else ())
            for name in names
            if (file := path.joinpath(*parts, name)).suffix.lower() in IMAGE_SUFFIXES
            and not file.resolve().is_relative_to(resolved_output)
        )
        if path.is_dir() and not contained_paths:
            raise RcodError(f"{path}: contains no image. Pass images, or a directory of them.")
        image_paths += contained_paths or [path]
    if not image_paths:
        raise RcodError("images is empty. Pass at least one image, or a directory of them.")
    return list(dict.fromkeys(image_paths))


def _read_sample(task: tuple[int, Path]) -> Sample | SkippedFile:
    index, path = task
    if (escaped_path := str(path).encode(errors="backslashreplace").decode()) != str(path):
        message = f"{escaped_path}: its name is not valid Unicode, which JSON requires. Rename it."
        return SkippedFile(escaped_path, message)
    try:
        header = read_header(path)
    except RcodError as error:
        return SkippedFile(str(path), str(error))
    return Sample(id=index, path=path, width=header.width, height=header.height)


def _build_prediction(
    sample: Sample,
    detections: Sequence[tuple[int, tuple[float, float, float, float], float]],
    classes: Sequence[str],
    threshold: float,
) -> ImagePrediction:
    """Return each box that reaches `threshold` once, under its highest-scoring class."""
    boxes: dict[object, PredictedBox] = {}
    for label, bbox, score in detections:
        if score >= threshold and min(bbox[2:]) > 0:
            boxes.setdefault(bbox, PredictedBox(label=classes[label], score=score, bbox=bbox))
    return ImagePrediction(
        file=str(sample.path), width=sample.width, height=sample.height, boxes=tuple(boxes.values())
    )


def _assign_visualization_paths(predictions: Sequence[ImagePrediction]) -> list[ImagePrediction]:
    allocator = StemAllocator()
    stems = [allocator.allocate_stem(Path(prediction.file).name) for prediction in predictions]
    return [
        replace(prediction, picture=f"{_VISUALIZATION_DIRECTORY}/{stem}.jpg")
        for prediction, stem in zip(predictions, stems, strict=True)
    ]


def _write_predictions(output: Path, content: PredictionsFile) -> None:
    with replace_directory(output, lambda: _list_previous_files(output)) as directory:

        def write_visualization(prediction: ImagePrediction) -> None:
            if prediction.picture:
                data = _render_visualization(prediction)
                write_file(directory / prediction.picture, data, durable=False)

        list(map_threads(write_visualization, content.photos, None, "Drawing"))
        write_json(directory / PREDICTIONS_FILE, content)


def _list_previous_files(output: Path) -> set[str]:
    """Return the files of a previous prediction in `output`, which must otherwise be empty."""
    try:
        previous = read_json(output / PREDICTIONS_FILE, PredictionsFile, "a predictions file")
    except RcodError:
        require_output_directory(output, "a predictions directory", is_managed=False)
        return set()
    return {PREDICTIONS_FILE, *(item.picture for item in previous.photos if item.picture)}


def _render_visualization(prediction: ImagePrediction) -> bytes:
    boxes = [
        LabelledBox(Box.from_coco(box.bbox), f"{box.label} {box.score:.2f}")
        for box in reversed(prediction.boxes)
    ]
    return encode_image(draw_boxes(load_image(prediction.file), boxes), ".jpg", quality=90)
