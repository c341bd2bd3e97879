"""The unlabelled images of an rcod dataset, which have a split but are in no COCO file yet."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from rcod_data.coco_dataset import Split
from rcod_data.dataset.annotations import resolve_annotations
from rcod_data.dataset.image_store import HELD_DIRECTORY
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.dataset.storage import read_state
from rcod_data.formats.coco import (
    CocoAnnotation,
    CocoCategory,
    CocoFile,
    CocoImage,
    make_annotation,
)


class _PendingSplit(Split):
    @cached_property
    def image_directory(self) -> Path:
        return self.dataset / HELD_DIRECTORY / self.name


def load_pending_splits(dataset: Path) -> list[Split]:
    """Return the unlabelled images of each split of `dataset`, with their proposed boxes.

    Their ids have no meaning outside the result. A plain COCO directory has no such images.

    Raises:
        RcodError: If the dataset's state is corrupt.
    """
    if not is_managed_dataset(dataset):
        return []
    state = read_state(dataset)
    image_infos: dict[str, list[CocoImage]] = defaultdict(list)
    annotations: dict[str, list[CocoAnnotation]] = defaultdict(list)
    category_ids: dict[str, int] = {}
    for image_id, (key, resolved) in enumerate(resolve_annotations(state).items(), 1):
        image = state.images[key]
        if resolved.export_status != "held":
            continue
        width, height = image.analysis.width, image.analysis.height
        image_infos[image.split].append(
            CocoImage(id=image_id, file_name=image.file_name, width=width, height=height)
        )
        for item in resolved.boxes:
            annotation = make_annotation(
                item.box,
                id=len(annotations[image.split]) + 1,
                image_id=image_id,
                category_id=category_ids.setdefault(item.label, len(category_ids) + 1),
            )
            annotations[image.split].append(annotation)
    categories = [CocoCategory(id=index, name=name) for name, index in category_ids.items()]
    return [
        _PendingSplit(
            name,
            dataset / f"{name}.json",
            CocoFile(images=images, annotations=annotations[name], categories=categories),
            digest="",
        )
        for name, images in image_infos.items()
    ]
