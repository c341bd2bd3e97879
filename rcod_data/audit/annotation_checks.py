"""Checks of the ids, boxes and categories in COCO files. No image file is read."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from math import inf
from operator import itemgetter

from rcod_data.audit.issues import Issue, format_location, make_error, make_warning
from rcod_data.audit.lenient_parser import UNKNOWN_SIZE
from rcod_data.boxes import Box
from rcod_data.coco_dataset import Split
from rcod_data.formats.coco import AnnotationId, CocoAnnotation, CocoImage, ImageId

_BOUNDS_TOLERANCE = 0.5  # pixels outside the image that rounding explains
_DUPLICATE_BOX_IOU = 0.95
_MAX_BOX_COMPARISONS = 20  # per box, with its predecessors in the order of x0


def check_annotations(split: Split) -> Iterator[Issue]:
    """Yield the issues in the image, category and annotation records of `split`."""
    coco = split.coco
    if coco.info is None:
        text = "has no info, without which pycocotools 2.0.9 and 2.0.10 cannot load results."
        yield make_warning("no info", split, None, text)
    yield from _check_image_records(split)
    yield from _check_category_records(split)
    yield from _check_annotation_records(split)
    annotations = coco.group_annotations_by_image()
    for image_info in coco.images:
        yield from _check_boxes(split, image_info, annotations.pop(image_info.id, []))


def check_usable_boxes(split: Split, file_names: Container[str]) -> Iterator[Issue]:
    """Yield an issue if `split` has no box to train or evaluate on.

    Args:
        split: The split to check.
        file_names: Its images whose files are valid.
    """
    coco, class_names = split.coco, split.coco.get_class_names()
    sizes = {info.id: info.size for info in coco.images if info.file_name in file_names}
    if not coco.images:
        yield make_warning("empty split", split, None, "lists no images.")
    elif not coco.annotations and split.name != "train":  # as in COCO's test-dev
        yield make_warning(
            "no annotations", split, None, "has no boxes, so it cannot be evaluated."
        )
    elif not any(
        annotation.category_id in class_names
        and annotation.image_id in sizes
        and annotation.get_clipped_box(*sizes[annotation.image_id])
        for annotation in coco.annotations
    ):
        text = (
            "has no usable box: a box of a listed class that is inside a valid image. "
            "`rcod export` and `rcod train` reject such a split."
        )
        yield make_error("no usable box", split, None, text)


def check_categories(splits: Sequence[Split]) -> Iterator[Issue]:
    """Yield an error for each of `splits` whose categories differ from those of the first."""
    for split in splits[1:]:
        actual, expected = split.coco.get_class_names(), splits[0].coco.get_class_names()
        differences = [
            f"id {category_id} is {_format_class_name(actual.get(category_id))} here "
            f"and {_format_class_name(expected.get(category_id))} there"
            for category_id in sorted(actual.keys() | expected.keys())
            if actual.get(category_id) != expected.get(category_id)
        ]
        if differences:
            text = (
                f"its categories differ from those of {format_location(splits[0], None)}: "
                f"{_format_list(differences)}. Use the same categories in every split."
            )
            yield make_error("class tables differ", split, None, text)


def check_class_coverage(splits: Sequence[Split]) -> Iterator[Issue]:
    """Yield a warning for each class without a box in train, in test or in all of `splits`."""
    classes_by_split = {split.name: _get_annotated_classes(split) for split in splits}
    annotated_classes = set[str]().union(*classes_by_split.values())
    effects = {"train": "cannot be learned", "test": "cannot be evaluated"}
    for split in splits:
        if effect := effects.get(split.name):
            for name in sorted(annotated_classes - classes_by_split[split.name]):
                text = f"no image has a box of the class {name!r}, so it {effect}."
                yield make_warning(f"class with no {split.name} image", split, None, text)
    for split in splits[:1]:
        names = split.coco.get_class_names().values()
        if unused_names := [repr(name) for name in names if name not in annotated_classes]:
            text = f"no split has a box of these classes: {_format_list(unused_names)}."
            yield make_warning("unused classes", split, None, text)


def check_review_flags(splits: Sequence[Split]) -> Iterator[Issue]:
    """Yield a warning for each of `splits` that has images that are flagged for review."""
    for split in splits:
        if file_names := [info.file_name for info in split.coco.images if info.review == "flagged"]:
            text = (
                "these images are still flagged, so their boxes may be incorrect: "
                f"{_format_list(file_names, max_count=3)}. Run `rcod review`."
            )
            yield make_warning("still flagged", split, None, text)


def _check_image_records(split: Split) -> Iterator[Issue]:
    file_names_by_id: dict[ImageId, str] = {}
    file_names: set[str] = set()
    for image_info in split.coco.images:
        image_id, file_name = image_info.id, image_info.file_name
        if image_id in file_names_by_id:
            text = f"has the same image id, {image_id}, as {file_names_by_id[image_id]}. Change it."
            yield make_error("repeated id", split, file_name, text)
        if file_name and file_name in file_names:
            text = "is listed twice. Merge the two records."
            yield make_error("repeated image", split, file_name, text)
        if any(size <= 0 and size != UNKNOWN_SIZE for size in image_info.size):
            text = f"is listed with the size {image_info.width}×{image_info.height}. Correct it."
            yield make_error("wrong size", split, file_name, text)
        if image_id == 0:
            text = "has the image id 0, which some loaders treat as missing."
            yield make_warning("zero id", split, file_name, text)
        file_names_by_id.setdefault(image_id, file_name)
        file_names.add(file_name)


def _check_category_records(split: Split) -> Iterator[Issue]:
    categories = split.coco.categories
    for category_id, count in Counter(category.id for category in categories).items():
        if count > 1:
            text = f"{count} categories have the id {category_id}. Renumber them."
            yield make_error("repeated id", split, None, text)
        if category_id == 0:
            text = "a category has the id 0, which some trainers reserve for the background."
            yield make_warning("zero id", split, None, text)
    for name, count in Counter(category.name for category in categories).items():
        if count > 1:
            text = f"{count} categories have the name {name!r}. Merge or rename them."
            yield make_error("repeated class", split, None, text)


def _check_annotation_records(split: Split) -> Iterator[Issue]:
    annotations, class_names = split.coco.annotations, split.coco.get_class_names()
    file_names = {image_info.id: image_info.file_name for image_info in split.coco.images}
    images_by_annotation_id: dict[AnnotationId, str] = {}
    for annotation in annotations:
        file_name, subject = file_names.get(annotation.image_id), f"annotation {annotation.id}"
        if file_name is None:
            text = f"{subject} has the unlisted image_id {annotation.image_id!r}. Remove it."
            yield make_error("unknown image", split, None, text)
        if other_image := images_by_annotation_id.get(annotation.id):
            text = f"{subject} has the same id as an annotation of {other_image}. Renumber it."
            yield make_error("repeated id", split, file_name, text)
        if annotation.id == 0:
            text = "has the annotation id 0, which pycocotools never matches, unlike `rcod eval`."
            yield make_warning("zero id", split, file_name, text)
        if annotation.category_id not in class_names:
            text = (
                f"{subject} has the unlisted category_id {annotation.category_id}. "
                "Correct it, or add the category."
            )
            yield make_error("unknown class", split, file_name, text)
        images_by_annotation_id.setdefault(
            annotation.id, file_name or f"image id {annotation.image_id}"
        )
    for field in ("area", "iscrowd"):
        incomplete = [record for record in annotations if getattr(record, field) is None]
        text = f"has no {field}, which crashes evaluation with pycocotools. Add it."
        if len(incomplete) == len(annotations) > 1:
            yield make_error("missing field", split, None, f"every annotation {text}")
            continue
        for annotation in incomplete:
            file_name, subject = file_names.get(annotation.image_id), f"annotation {annotation.id}"
            yield make_error("missing field", split, file_name, f"{subject} {text}")


def _check_boxes(
    split: Split, image_info: CocoImage, annotations: list[CocoAnnotation]
) -> Iterator[Issue]:
    file_name = image_info.file_name
    width, height = (size if size > 0 else inf for size in image_info.size)
    boxes = []
    for annotation in annotations:
        subject = f"the bbox {list(annotation.bbox)} of annotation {annotation.id}"
        try:
            box = Box.from_coco([float(value) for value in annotation.bbox])
        except ValueError, OverflowError:
            text = f"{subject} has no area. Correct or remove it."
            yield make_error("empty box", split, file_name, text)
            continue
        if not annotation.iscrowd:
            boxes.append((box, annotation.id))
        if max(-box.x0, -box.y0, box.x1 - width, box.y1 - height) > _BOUNDS_TOLERANCE:
            text = f"{subject} exceeds the {width}×{height} image. A bbox is [x, y, width, height]."
            yield make_error("box out of frame", split, file_name, text)
        # `area` may be that of a mask, which exceeds that of its box only through rounding.
        if annotation.area is not None and not 0 < annotation.area <= 1.5 * box.area + 10:
            text = (
                f"{subject} cannot have the area {annotation.area}, "
                "on which APs, APm and APl depend. Correct it."
            )
            yield make_error("wrong area", split, file_name, text)
    for first_id, second_id in _find_duplicate_boxes(boxes):
        text = f"annotations {first_id} and {second_id} have the same box. Remove one."
        yield make_error("doubled box", split, file_name, text)


def _find_duplicate_boxes(
    boxes: list[tuple[Box, AnnotationId]],
) -> Iterator[tuple[AnnotationId, AnnotationId]]:
    """Yield the annotation ids of each pair of almost equal boxes."""
    boxes = sorted(boxes, key=itemgetter(0))
    for index, (box, annotation_id) in enumerate(boxes):
        for other_box, other_id in reversed(boxes[max(0, index - _MAX_BOX_COMPARISONS) : index]):
            if box.x0 - other_box.x0 > 2 * (1 - _DUPLICATE_BOX_IOU) * box.width:
                break
            if box.iou(other_box) >= _DUPLICATE_BOX_IOU:
                yield other_id, annotation_id
                break


def _get_annotated_classes(split: Split) -> set[str]:
    class_names = split.coco.get_class_names()
    category_ids = {annotation.category_id for annotation in split.coco.annotations}
    return {class_names[category_id] for category_id in category_ids & class_names.keys()}


def _format_class_name(name: str | None) -> str:
    return "absent" if name is None else repr(name)


def _format_list(items: Sequence[str], max_count: int = 5) -> str:
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
