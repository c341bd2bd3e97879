"""The images of a split, validated and paired with class indices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rcod_data.boxes import Box
from rcod_data.coco_dataset import Split, load_annotated_images
from rcod_data.errors import SkippedFile
from rcod_data.formats.coco import CocoImage, ImageId


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """An image file and its boxes."""

    id: ImageId
    path: Path
    width: int
    height: int
    boxes: tuple[Box, ...] = ()
    labels: tuple[int, ...] = ()  # indices into the run's classes
    is_canvas: bool = False

    @property
    def bounds(self) -> Box:
        """The box that covers the image."""
        return Box(x0=0, y0=0, x1=self.width, y1=self.height)


def read_samples(
    split: Split, image_infos: Sequence[CocoImage]
) -> tuple[list[Sample], list[SkippedFile]]:
    """Return the valid and the skipped images among `image_infos`. Crowd regions give no box."""
    labels = {id: index for index, id in enumerate(split.coco.get_class_names())}
    images, skipped = load_annotated_images(split, image_infos)
    samples = []
    for image in images:
        image_info = image.image_info
        annotations = [annotation for annotation in image.annotations if not annotation.iscrowd]
        if unknown_ids := {annotation.category_id for annotation in annotations} - labels.keys():
            message = (
                f"{split.file}: {image_info.file_name} has a box of category {min(unknown_ids)}, "
                "which is not among the categories. Add it there."
            )
            skipped.append(SkippedFile(image_info.file_name, message))
            continue
        targets = [
            (box, labels[annotation.category_id])
            for annotation in annotations
            if (box := annotation.get_clipped_box(*image_info.size))
        ]
        samples.append(
            Sample(
                id=image_info.id,
                path=image.path,
                width=image_info.width,
                height=image_info.height,
                boxes=tuple(box for box, _ in targets),
                labels=tuple(label for _, label in targets),
                is_canvas=bool(image_info.sfr_grid),
            )
        )
    return samples, skipped


def partition_skipped(
    items: Iterable[Sample | SkippedFile],
) -> tuple[list[Sample], list[SkippedFile]]:
    """Return the samples and the skipped files among `items`."""
    items = list(items)
    samples = [item for item in items if isinstance(item, Sample)]
    return samples, [item for item in items if isinstance(item, SkippedFile)]
