"""The COCO files that derive from a dataset's state."""

from collections.abc import Mapping

from rcod_data.dataset.annotations import ResolvedAnnotations, resolve_annotations
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.formats.coco import (
    CocoAnnotation,
    CocoCategory,
    CocoFile,
    CocoImage,
    encode_coco,
    make_annotation,
)
from rcod_data.io.files import compute_short_digest
from rcod_data.records import SPLITS
from rcod_data.sources.benchmarks import OTHER

SPLIT_FILES = tuple(f"{split}.json" for split in SPLITS)


def encode_split_files(
    state: DatasetState, resolved: Mapping[str, ResolvedAnnotations]
) -> dict[str, bytes]:
    """Return the content of each split file by name. `val.json` exists only if val has images."""
    images: dict[str, list[ImageState]] = {split: [] for split in SPLITS}
    for key, image in state.images.items():
        if resolved[key].export_status == "exported":
            images[image.split].append(image)
    if not any(image.split == "val" for image in state.images.values()):
        del images["val"]
    originals = find_duplicates(state, resolved)
    return {
        f"{split}.json": encode_coco(_build_coco(state, split, members, resolved, originals))
        for split, members in images.items()
    }


def find_duplicates(
    state: DatasetState, resolved: Mapping[str, ResolvedAnnotations]
) -> dict[str, str]:
    """Return the identical val or test image, as "split/file_name", by training image key."""
    if state.settings.is_migrated:
        return {}
    images = [
        state.images[key] for key, item in resolved.items() if item.export_status == "exported"
    ]
    originals = {
        image.digest: f"{image.split}/{image.file_name}"
        for image in reversed(images)
        if image.split != "train"
    }
    return {
        image.key: originals[image.digest]
        for image in images
        if image.split == "train" and image.digest in originals
    }


def compute_split_digests(state: DatasetState) -> dict[str, list[str]]:
    """Return the `FileIndex.split_digests` of a directory that is up to date with `state`."""
    contents = encode_split_files(state, resolve_annotations(state))
    return {name: [compute_short_digest(data)] for name, data in contents.items()}


def _build_coco(
    state: DatasetState,
    split: str,
    images: list[ImageState],
    resolved: Mapping[str, ResolvedAnnotations],
    originals: Mapping[str, str],
) -> CocoFile:
    category_ids = state.classes.categories
    image_infos = []
    annotations: list[CocoAnnotation] = []
    for image in images:
        boxes = resolved[image.key].boxes
        image_infos.append(
            CocoImage(
                id=image.id,
                file_name=image.file_name,
                width=image.analysis.width,
                height=image.analysis.height,
                review=resolved[image.key].review,
                unboxed_object=image.no_box_reason == OTHER and not boxes,
                duplicate_of=originals.get(image.key),
            )
        )
        mask_areas = {
            proposal.box: sum([component.area for component in proposal.pieces])
            for proposal in image.analysis.objects
        }
        for item in boxes:
            annotations.append(
                make_annotation(
                    item.box,
                    id=len(annotations) + 1,
                    image_id=image.id,
                    category_id=category_ids[item.label],
                    mask_area=mask_areas.get(item.box),
                )
            )
    return CocoFile(
        info={"description": f"{state.settings.name} boxes, made by rcod", "split": split},
        images=image_infos,
        annotations=annotations,
        categories=[CocoCategory(id=id_, name=name) for name, id_ in category_ids.items()],
    )
