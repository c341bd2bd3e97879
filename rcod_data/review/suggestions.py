"""Class suggestions for the unlabelled boxes of a dataset."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rcod_data.class_matching import ClassMap, get_class_key, match_classes
from rcod_data.coco_dataset import load_annotated_images, merge_class_names, open_splits
from rcod_data.dataset.annotations import ResolvedAnnotations
from rcod_data.dataset.image_store import find_image_path
from rcod_data.dataset.state import DatasetState, is_managed_dataset
from rcod_data.dataset.storage import read_state
from rcod_data.dataset.sync import sync_dataset
from rcod_data.errors import SkippedFile
from rcod_data.records import UNLABELLED, SuggestedBox
from rcod_data.review.classifier import Sample, predict_classes, select_examples
from rcod_data.review.crops import BoxId, Crop, find_components
from rcod_data.review.embeddings import Embedder
from rcod_data.sources.categories import CategoryTable

_MAX_NAMED_CLASSES = 10


@dataclass(frozen=True, slots=True)
class ReferenceDataset:
    """The labelled boxes of the dataset that `--suggest-from` names."""

    directory: Path
    crops: Mapping[str, Sequence[Crop]]  # by that dataset's class name
    class_map: ClassMap
    skipped: list[SkippedFile]

    def match_crops(self, classes: CategoryTable) -> dict[str, list[Crop]]:
        """Return the crops by their class in `classes`. Without a fixed list, all are kept.

        Raises:
            RcodError: If the columns of the class map are swapped.
        """
        names = match_classes(self.crops, classes.categories, self.class_map)
        if classes.fixed is None:
            synonyms = {get_class_key(source): name for source, name in self.class_map.items()}
            names = {name: synonyms.get(get_class_key(name), name) for name in self.crops} | names
        crops: dict[str, list[Crop]] = defaultdict(list)
        for source_name, name in names.items():
            crops[name] += self.crops[source_name]
        return crops

    def list_warnings(self, classes: CategoryTable) -> list[str]:
        """Return a message if some of `classes` have no example here, and so may be misnamed."""
        crops = self.match_crops(classes)
        if not crops:
            return [
                f"{self.directory}: has no box with a class of this dataset. Pass --class-map if "
                "the two name their classes differently."
            ]
        names = [name for name in classes.fixed or () if name not in crops]
        listed = ", ".join(names[:_MAX_NAMED_CLASSES]) + (
            ", ..." * (len(names) > _MAX_NAMED_CLASSES)
        )
        message = (
            f"Classes without a box in {self.directory}: {len(names):,} ({listed}). If they have "
            "other names there, pass --class-map."
        )
        return [message] if names else []


@dataclass(frozen=True, slots=True)
class SuggestionResult:
    """The most probable class of each unlabelled box."""

    suggestions: dict[str, list[SuggestedBox]] = field(default_factory=dict)  # by image key
    notes: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def load_reference_dataset(directory: Path, class_map: ClassMap | None = None) -> ReferenceDataset:
    """Read the labelled boxes of any COCO dataset, with their outlines if rcod converted it.

    A missing or invalid image is skipped. The caller holds no dataset lock.

    Args:
        directory: The dataset.
        class_map: Synonyms, from its class names to those of the dataset under review.

    Raises:
        RcodError: If `directory` is not a valid dataset.
    """
    skipped = sync_dataset(directory)
    states = read_state(directory).images.values() if is_managed_dataset(directory) else ()
    image_states = {(image.split, image.file_name): image for image in states}
    splits = open_splits(directory)
    crops: dict[str, list[Crop]] = {name: [] for name in merge_class_names(splits)}
    for split in splits:
        class_names = split.coco.get_class_names()
        images, invalid_images = load_annotated_images(split)
        skipped += invalid_images
        for image in images:
            size = image.image_info.size
            image_state = image_states.get((split.name, image.image_info.file_name))
            for annotation in image.annotations:
                box = annotation.get_clipped_box(*size)
                if box and not annotation.iscrowd and annotation.category_id in class_names:
                    components = find_components(image_state.analysis, box) if image_state else ()
                    crop = Crop(image.path, size, box, components)
                    crops[class_names[annotation.category_id]].append(crop)
    crops = {name: items for name, items in crops.items() if items and name != UNLABELLED}
    return ReferenceDataset(directory, crops, class_map or {}, skipped)


def create_crop(state: DatasetState, sample: Sample) -> Crop:
    """Return the crop of a box of `state`. A crop of a reference dataset is returned as it is."""
    if isinstance(sample, Crop):
        return sample
    image = state.images[sample.key]
    analysis = image.analysis
    size, components = (analysis.width, analysis.height), find_components(analysis, sample.box)
    return Crop(find_image_path(state, image), size, sample.box, components, image.digest)


def get_box_classes(
    state: DatasetState, key: str, annotations: ResolvedAnnotations
) -> dict[BoxId, str | None]:
    """Return the class, or None, of each box of the image `key`, unless that is not for export."""
    if annotations.export_status not in ("exported", "held"):
        return {}
    return {
        BoxId(key, index, item.box): (
            None if item.label == UNLABELLED else state.classes.find(item.label)
        )
        for index, item in enumerate(annotations.boxes)
    }


def suggest_classes(
    state: DatasetState,
    resolved: Mapping[str, ResolvedAnnotations],
    reference: ReferenceDataset | None = None,
) -> SuggestionResult:
    """Suggest a class for each unlabelled box, from the labelled ones and those of `reference`.

    Args:
        state: The dataset, in whose directory the embeddings are cached.
        resolved: Its annotations.
        reference: More labelled boxes.

    Raises:
        RcodError: If the model is needed and cannot be loaded.
    """
    labelled: defaultdict[str, list[BoxId]] = defaultdict(list)
    unlabelled: list[BoxId] = []
    for key, annotations in resolved.items():
        for box_id, label in get_box_classes(state, key, annotations).items():
            (unlabelled if label is None else labelled[label]).append(box_id)
    if not unlabelled:
        return SuggestionResult()
    reference_crops = reference.match_crops(state.classes) if reference else {}
    labels = select_examples(labelled, reference_crops)
    if not labels:
        note = (
            f"{state.directory}: has no labelled box, so nothing was suggested. Label a few boxes "
            "first, or pass a labelled dataset to --suggest-from."
        )
        return SuggestionResult(notes=[] if reference else [note])
    samples: list[Sample] = [*labels, *unlabelled]
    crops = [create_crop(state, sample) for sample in samples]
    results = Embedder(state.directory).embed_crops(crops, "Embedding boxes")
    embeddings, skipped = {}, set()
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, SkippedFile):
            skipped.add(result)
        else:
            embeddings[sample] = result
    prediction = predict_classes(embeddings, labels, unlabelled)
    suggestions = defaultdict(list)
    for box_id, probabilities in zip(prediction.box_ids, prediction.probabilities, strict=True):
        if prediction.class_names:
            label, confidence = prediction.class_names[probabilities.argmax()], probabilities.max()
            suggestions[box_id.key].append(
                SuggestedBox(box_id.box, label, round(float(confidence), 3))
            )
    return SuggestionResult(suggestions, skipped=sorted(skipped, key=lambda item: item.file))
