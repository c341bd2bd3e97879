"""A split's annotations as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rcod_data.evaluation.detections import (
    DetectionTable,
    FloatArray,
    IntArray,
    gather_boxes,
    gather_column,
    translate_values,
)
from rcod_data.formats.coco import CocoAnnotation, CocoFile, ImageId

MATCH_IOU = 0.5
MAX_DETECTIONS = 100
"""COCO's limit for one class in one image."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroundTruth:
    """The images and annotations of a COCO file, in the order that pycocotools gives them."""

    image_ids: list[ImageId]  # sorted
    indices_by_image_id: dict[ImageId, int]
    unboxed_images: NDArray[np.bool_]  # for each image, whether it shows an object without a box
    class_names: dict[int, str]  # by category id, sorted
    annotations: list[CocoAnnotation]  # sorted by category id; the arrays have a row for each
    image_indices: IntArray
    category_ids: IntArray
    boxes: FloatArray
    areas: FloatArray
    is_crowd: NDArray[np.bool_]

    @classmethod
    def from_coco(cls, coco: CocoFile) -> Self:
        """Return the ground truth of `coco`, without the annotations of unlisted images."""
        image_ids = sorted({image.id for image in coco.images}, key=get_image_id_sort_key)
        indices = {image_id: index for index, image_id in enumerate(image_ids)}
        unboxed_images = np.zeros(len(image_ids), bool)
        unboxed_images[[indices[image.id] for image in coco.images if image.unboxed_object]] = True
        annotations = [item for item in coco.annotations if item.image_id in indices]
        annotations.sort(key=lambda annotation: annotation.category_id)
        return cls(
            image_ids=image_ids,
            indices_by_image_id=indices,
            unboxed_images=unboxed_images,
            class_names=coco.get_class_names(),
            annotations=annotations,
            image_indices=np.array([indices[item.image_id] for item in annotations], np.int64),
            category_ids=gather_column(annotations, "category_id", np.int64),
            boxes=gather_boxes(annotations),
            areas=gather_column(annotations, "effective_area", np.float64),
            is_crowd=gather_column(annotations, "iscrowd", bool),
        )

    def get_class_indices(self, category_ids: IntArray) -> IntArray:
        """Return the index of each id in `class_names`, or the class count for an unlisted id."""
        indices = {category_id: index for index, category_id in enumerate(self.class_names)}
        return translate_values(category_ids, indices, len(indices))

    def pair_top_detections(
        self, top_detections: DetectionTable
    ) -> tuple[IntArray, DetectionTable]:
        """Return the detections that overlap a box of any class by `MATCH_IOU`, and those classes.

        Args:
            top_detections: At most one detection for each image.

        Returns:
            The category id of a ground-truth box, and its detection, at most once for an image.
        """
        rows_by_image = np.full(len(self.image_ids), -1)
        rows_by_image[top_detections.image_indices] = np.arange(len(top_detections))
        annotation_rows = np.flatnonzero(rows_by_image[self.image_indices] >= 0)
        detection_rows = rows_by_image[self.image_indices[annotation_rows]]
        first, second = self.boxes[annotation_rows], top_detections.boxes[detection_rows]
        ends = np.minimum(first[:, :2] + first[:, 2:], second[:, :2] + second[:, 2:])
        intersections = (ends - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(1)
        unions = first[:, 2:].prod(1) + second[:, 2:].prod(1) - intersections
        hits = np.flatnonzero((intersections >= MATCH_IOU * unions) & (intersections > 0))
        hits = hits[np.unique(detection_rows[hits], return_index=True)[1]]
        category_ids = self.category_ids[annotation_rows[hits]]
        return category_ids, top_detections.select_rows(detection_rows[hits])


def get_image_id_sort_key(image_id: ImageId) -> tuple[bool, ImageId]:
    """Return a key that sorts integer ids before string ids."""
    return isinstance(image_id, str), image_id
