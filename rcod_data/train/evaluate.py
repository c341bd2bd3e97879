"""Evaluation of a run, or of an untuned checkpoint, on a split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rcod_data.class_matching import ClassMap
from rcod_data.coco_dataset import Split, open_split, require_output_outside_splits
from rcod_data.dataset import sync_dataset
from rcod_data.errors import RcodError, require_extra
from rcod_data.evaluation.aggregation import MultiSeedEvaluationResult, average_seeds
from rcod_data.evaluation.category_matching import add_class_overlap, assign_category_ids
from rcod_data.evaluation.detections import DetectionTable
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.evaluation.metrics import EvaluationResult, score_table
from rcod_data.evaluation.run_directory import (
    RUN_FILE,
    ZERO_SHOT_FILE,
    list_seed_directories,
    select_results_path,
    write_results,
)
from rcod_data.evaluation.training_overlap import TrainingOverlapChecker
from rcod_data.io.output_directory import require_output_directory
from rcod_data.io.reading import read_json
from rcod_data.train.model_source import ModelSource, open_checkpoint, open_run
from rcod_data.train.run_directory import write_json

ZERO_SHOT_DIRECTORY = Path("rcod-zero-shot")


@dataclass(frozen=True, kw_only=True)
class RunEvaluation(MultiSeedEvaluationResult):
    """The metrics of a model. The boxes of `skipped` images count as missed."""

    parameters: int
    flops: int  # for one image of the largest test size; a multiply-add counts as two
    results: tuple[Path, ...]  # each seed's COCO results file


@dataclass(frozen=True)
class _ZeroShotRecord:
    model: str
    image_size: int


def evaluate_run(
    dataset: str | Path,
    run: str | Path,
    *,
    split: str = "test",
    device: str = "auto",
    class_map: ClassMap | None = None,
    allow_leaks: bool = False,
) -> RunEvaluation:
    """Run each seed's model on a split, store its detections in the run, and score them.

    Args:
        dataset: Any dataset directory. Saved reviews are imported first.
        run: A finished run.
        split: The split to score.
        device: "auto", "cpu", "cuda" or "cuda:N".
        class_map: Synonyms from the run's class names to the dataset's.
        allow_leaks: Whether to score a val or test split that has training images of `run`.

    Raises:
        RcodError: If `run` is unfinished or was trained on an image of the split, or if no image
            is readable.
    """
    skipped = sync_dataset(Path(dataset))
    opened_split, run = open_split(Path(dataset), split), Path(run)
    sources = {directory: open_run(directory) for directory in list_seed_directories(run)}
    warnings = TrainingOverlapChecker(opened_split, allow_leaks=allow_leaks).check_run(run)
    result = _evaluate_models(sources, opened_split, device, class_map)
    return replace(result, warnings=tuple(warnings), skipped=(*skipped, *result.skipped))


def evaluate_model(
    dataset: str | Path,
    model: str | Path,
    output: str | Path | None = None,
    *,
    split: str = "test",
    image_size: int | None = None,
    device: str = "auto",
    class_map: ClassMap | None = None,
) -> RunEvaluation:
    """Score a checkpoint without fine-tuning it, and store its detections for `rcod compare`.

    Grounding DINO is prompted with the split's class names. DETR predicts its own classes, which
    are matched by name.

    Args:
        dataset: Any dataset directory. Saved reviews are imported first.
        model: A name on the Hugging Face Hub, or a checkpoint directory.
        output: Where to store the detections. By default `get_zero_shot_directory(model)`.
        split: The split to score.
        image_size: The short edge that images are scaled to. By default that of training.
        device: "auto", "cpu", "cuda" or "cuda:N".
        class_map: Synonyms from the checkpoint's class names to the dataset's.

    Raises:
        RcodError: If `model` cannot be loaded or is part of a run, or `output` has other content.
    """
    for run in (Path(model), Path(model).parent):
        if Path(model).is_dir() and (run / RUN_FILE).is_file():
            raise RcodError(f"{model}: is fine-tuned. Score it with: rcod eval --run {run}")
    skipped = sync_dataset(Path(dataset))
    opened_split = open_split(Path(dataset), split)
    classes = tuple(opened_split.coco.get_class_names().values())
    source = open_checkpoint(model, classes, image_size)
    output = get_zero_shot_directory(model) if output is None else Path(output)
    require_output_outside_splits(Path(dataset), output)
    record, record_path = _ZeroShotRecord(source.model, source.image_size), output / ZERO_SHOT_FILE
    require_output_directory(output, "a zero-shot result", is_managed=record_path.is_file())
    if record_path.is_file():
        previous = read_json(record_path, _ZeroShotRecord, "a zero-shot record")
        if previous != record:
            raise RcodError(
                f"{output}: has the detections of {previous.model} at --image-size "
                f"{previous.image_size}. Pass a new directory to -o."
            )
    result = _evaluate_models({output: source}, opened_split, device, class_map, record)
    return replace(result, skipped=(*skipped, *result.skipped))


def get_zero_shot_directory(model: str | Path) -> Path:
    """Return the default directory for the detections of the checkpoint `model`."""
    return ZERO_SHOT_DIRECTORY / Path(model).resolve().name


def _evaluate_models(
    sources: Mapping[Path, ModelSource],
    split: Split,
    device: str,
    class_map: ClassMap | None,
    zero_shot_record: _ZeroShotRecord | None = None,
) -> RunEvaluation:
    """Score each model of `sources`, and store its detections in the directory that is its key."""
    with require_extra("train"):
        from rcod_data.train.distributed import init_distributed
        from rcod_data.train.inference import count_flops, count_parameters, detect_split
    ground_truth, paths, flops = GroundTruth.from_coco(split.coco), [], 0
    evaluations: list[EvaluationResult] = []
    with init_distributed(device) as context:
        for directory, source in sources.items():
            detector = source.load_detector().to(context.device)
            category_ids = assign_category_ids(detector.classes, split.coco, class_map)
            detections, skipped = detect_split(
                detector, split, source.image_size, context, "Scoring", class_map
            )
            if skipped and not detections:
                raise RcodError(f"{split.file}: has no readable image. {skipped[0].message}")
            table = DetectionTable.from_records(detections, ground_truth.indices_by_image_id)
            if len(set(category_ids)) < len(category_ids):
                table = table.remove_repeated_boxes(per_class=True)
                detections = table.to_records(ground_truth.image_ids)
            parameters = count_parameters(detector)
            flops = flops or count_flops(detector, source.image_size)
            if context.is_main and zero_shot_record:
                write_json(directory / ZERO_SHOT_FILE, zero_shot_record)
            if context.is_main:
                write_results(directory, split, detections, parameters=parameters, flops=flops)
            paths.append(select_results_path(directory, split))
            evaluations.append(score_table(ground_truth, table, analyze=not evaluations))
    mean = add_class_overlap(average_seeds(evaluations), detector.classes, split.coco, class_map)
    return RunEvaluation(
        **vars(replace(mean, skipped=tuple(skipped))),
        parameters=parameters,
        flops=flops,
        results=tuple(paths),
    )
