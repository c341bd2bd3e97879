"""Setting each image's class labels from its name, its semantic map or a labels file."""

from collections.abc import Iterable, Mapping

from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.errors import SkippedFile
from rcod_data.names import get_stem
from rcod_data.records import UNLABELLED, ClassLabel, MaskAnalysis
from rcod_data.sources.benchmarks import NON_CAMOUFLAGED, OTHER, parse_cod10k_class
from rcod_data.sources.labels import ImportedLabels
from rcod_data.sources.messages import format_examples
from rcod_data.sources.pairing import ImageMaskPair

_MAX_GRAY_VALUE = 255


def assign_cod10k_labels(images: Mapping[str, ImageState], renamed: Mapping[str, str]) -> None:
    """Give `images` the classes in their COD10K names, unless a labels file gave them others.

    Args:
        images: The images by key.
        renamed: The new key for each previous key of a renamed image.
    """
    previous_keys = {key: previous_key for previous_key, key in renamed.items()}
    for key, image in images.items():
        if not image.labels or image.labels == _parse_name(previous_keys.get(key, key))[0]:
            image.labels, image.no_box_reason = _parse_name(key)


def assign_semantic_labels(images: Iterable[ImageState], class_values: Mapping[int, str]) -> None:
    """Label the region of each proposal of `images` with the name of its value."""
    for image in images:
        scale = 1 / image.analysis.width, 1 / image.analysis.height
        image.no_box_reason = ""
        image.labels = tuple(
            ClassLabel(class_values.get(item.class_value or 0, UNLABELLED), item.box.scale(*scale))
            for item in image.analysis.objects
        )


def assign_imported_labels(
    state: DatasetState, imported: ImportedLabels, *, clear_blank_labels: bool
) -> None:
    """Apply `imported` to the images and the category table of `state`.

    Args:
        state: The dataset to update.
        imported: The content of a labels file.
        clear_blank_labels: Whether an image that the file lists without a class loses its class.
    """
    if state.classes.fixed is None:
        state.classes.set_classes(imported.classes, fixed=False)
    for key in state.images.keys() & imported.unlabelled_keys if clear_blank_labels else ():
        state.images[key].labels = ()
    for key in state.images.keys() & imported.labels.keys():
        state.images[key].labels, state.images[key].no_box_reason = imported.labels[key], ""


def check_class_values(
    pair: ImageMaskPair, analysis: MaskAnalysis, class_values: Mapping[int, str]
) -> SkippedFile | None:
    """Return an error for `pair` if its semantic map has a value that `class_values` lacks."""
    values = {proposal.class_value for proposal in analysis.objects if proposal.class_value}
    unnamed_values = sorted(values - class_values.keys())
    if not unnamed_values:
        return None
    descriptions = [
        f"{value} (the colour #{value:06x}, in an RGB map)"
        if value > _MAX_GRAY_VALUE
        else str(value)
        for value in unnamed_values
    ]
    named = format_examples([f"{value} = {name}" for value, name in class_values.items()])
    return SkippedFile(
        pair.image.path,
        f"{pair.semantic}: --classes has no name for the value {format_examples(descriptions)}. "
        f"It has {named}. Add a line to the class list, or correct the map.",
    )


def _parse_name(key: str) -> tuple[tuple[ClassLabel, ...], str]:
    """Return the `labels` and the `no_box_reason` that the COD10K name in `key` implies."""
    label = parse_cod10k_class(get_stem(key))
    return ((), label) if label in (NON_CAMOUFLAGED, OTHER) else ((ClassLabel(label),), "")
