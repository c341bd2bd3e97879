"""The COCO detection format."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from rcod_data.boxes import Box
from rcod_data.io.reading import convert_json, parse_json, read_bytes, read_json
from rcod_data.names import to_posix_path

Number = int | float
ImageId = int | str
AnnotationId = int | str

_DESCRIPTION = "a COCO detection file"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class _Record(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    unknown_fields: dict[str, Any] | None = None  # preserved from parsing to encoding


class CocoImage(_Record, frozen=True, kw_only=True):
    """An image record, with rcod's optional extensions."""

    id: ImageId
    file_name: str
    width: int
    height: int
    review: str | None = None  # "clean", "flagged" or "reviewed"
    unboxed_object: bool = False  # it shows an object that has no box, so it is not a negative
    duplicate_of: str | None = None  # the identical val or test image, as "split/file_name"
    sfr_grid: int | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The width and height."""
        return self.width, self.height

    @property
    def posix_name(self) -> str:
        """`file_name` with forward slashes."""
        return to_posix_path(self.file_name)


class CocoAnnotation(_Record, frozen=True, kw_only=True):
    """An annotation record. `area` and `iscrowd` are None only if another tool omitted them."""

    id: AnnotationId
    image_id: ImageId
    category_id: int
    bbox: tuple[Number, Number, Number, Number]
    area: Number | None = None
    iscrowd: int | bool | None = None
    mask_area: int | None = None  # the number of mask pixels in the box, if known
    source_id: AnnotationId | None = None  # of an SFR tile: the annotation that it shows
    segmentation: Any = None
    sfr_neighbour: bool = False  # of an SFR tile: visible in the margin of another box's tile

    @property
    def effective_area(self) -> Number:
        """`area`, or the area of `bbox` if the file has no finite one."""
        if self.area is None or not isfinite(self.area):
            return self.bbox[2] * self.bbox[3]
        return self.area

    def get_clipped_box(self, width: float, height: float) -> Box | None:
        """Return the box clipped to a `width` by `height` image, or None if that is empty."""
        try:
            return Box.from_coco(self.bbox).clip(width, height)
        except ValueError:
            return None


class CocoCategory(_Record, frozen=True, kw_only=True):
    """A category record."""

    id: int
    name: str
    supercategory: str | None = None


class CocoFile(_Record, frozen=True, kw_only=True, omit_defaults=False):
    """A COCO detection file."""

    info: Any = msgspec.field(default_factory=dict)
    licenses: Any = msgspec.field(default_factory=list)
    images: list[CocoImage]
    annotations: list[CocoAnnotation] = msgspec.field(default_factory=list)
    categories: list[CocoCategory] = msgspec.field(default_factory=list)

    def group_annotations_by_image(self) -> defaultdict[ImageId, list[CocoAnnotation]]:
        """Return the annotations of each image id."""
        annotations = defaultdict(list)
        for annotation in self.annotations:
            annotations[annotation.image_id].append(annotation)
        return annotations

    def get_class_names(self) -> dict[int, str]:
        """Return the name of each category id, in ascending order of ids."""
        return dict(sorted((category.id, category.name) for category in self.categories))


class _CocoHeader(Struct):
    info: dict[str, Any] = msgspec.field(default_factory=dict)


def make_annotation(box: Box, **fields: Any) -> CocoAnnotation:
    """Return an annotation for `box`, rounded to 0.01 pixels, with the remaining `fields`."""
    x, y, width, height = (round(value, 2) for value in box.to_coco())
    area = round(width * height, 4)
    return CocoAnnotation(bbox=(x, y, width, height), area=area, iscrowd=0, **fields)


def get_class_name(class_names: Mapping[int, str], category_id: int) -> str:
    """Return the name of `category_id` in `class_names`, or a placeholder for an unknown id."""
    return class_names.get(category_id, f"unknown class {category_id}")


def normalize_id(record_id: int | str) -> int | str:
    """Return `record_id` as an integer if it is the canonical string of one, such as "12"."""
    is_integer_string = isinstance(record_id, str) and _INTEGER.fullmatch(record_id)
    return int(record_id) if is_integer_string else record_id


def normalize_coco(coco: CocoFile) -> CocoFile:
    """Return `coco` with normalized ids, and without the unused root category of Roboflow."""
    images = [
        replace(image, id=normalize_id(image.id)) if isinstance(image.id, str) else image
        for image in coco.images
    ]
    annotations = [
        replace(record, id=normalize_id(record.id), image_id=normalize_id(record.image_id))
        if isinstance(record.id, str) or isinstance(record.image_id, str)
        else record
        for record in coco.annotations
    ]
    used_ids = {annotation.category_id for annotation in annotations}
    parent_names = {category.supercategory for category in coco.categories}
    categories = [
        category
        for category in coco.categories
        if category.supercategory != "none"
        or category.name not in parent_names - {"none"}
        or category.id in used_ids
    ]
    return replace(coco, images=images, annotations=annotations, categories=categories)


def select_images(coco: CocoFile, images: list[CocoImage]) -> CocoFile:
    """Return `coco` reduced to `images`, in a form that every COCO reader accepts.

    Each annotation gets an `area` and an `iscrowd`. One with a non-finite box is dropped.
    """
    image_ids = {image.id for image in images}
    annotations = [
        replace(annotation, area=annotation.effective_area, iscrowd=int(annotation.iscrowd or 0))
        for annotation in coco.annotations
        if annotation.image_id in image_ids
        and isfinite(sum(annotation.bbox) + annotation.effective_area)
    ]
    info = {} if coco.info is None else coco.info
    return replace(coco, info=info, images=images, annotations=annotations)


def parse_coco(data: bytes, path: Path) -> CocoFile:
    """Return the normalized COCO file in `data`, with its unknown fields preserved.

    Raises:
        RcodError: If `data`, the content of `path`, is not a COCO detection file.
    """
    document = parse_json(data, dict[str, Any], path, _DESCRIPTION)
    coco = convert_json(document, CocoFile, path, _DESCRIPTION)
    _attach_unknown_fields([coco], [document])
    for key in ("images", "annotations", "categories"):
        _attach_unknown_fields(getattr(coco, key), document.get(key, []))
    return normalize_coco(coco)


def _attach_unknown_fields(records: list[Any], documents: list[dict[str, Any]]) -> None:
    known_keys = set(records[0].__struct_fields__ if records else ())
    for record, document in zip(records, documents, strict=True):
        if not known_keys.issuperset(document):
            fields = {key: value for key, value in document.items() if key not in known_keys}
            force_setattr(record, "unknown_fields", fields)


def read_coco(path: Path) -> CocoFile:
    """Return the COCO file at `path`. See `parse_coco` for the errors."""
    return parse_coco(read_bytes(path), path)


def read_coco_info(path: Path) -> dict[str, Any]:
    """Return the `info` object of the COCO file at `path`. Errors are as in `read_json`."""
    return read_json(path, _CocoHeader, _DESCRIPTION).info


def encode_coco(coco: CocoFile) -> bytes:
    """Return `coco` as ASCII JSON, because pycocotools reads files in the locale's encoding."""
    document = _inline_unknown_fields(msgspec.structs.asdict(coco))
    for key in ("images", "annotations", "categories"):
        document[key] = [
            _inline_unknown_fields(msgspec.to_builtins(record)) if record.unknown_fields else record
            for record in document[key]
        ]
    data = msgspec.json.encode(document)
    return data if data.isascii() else json.dumps(json.loads(data), separators=(",", ":")).encode()


def _inline_unknown_fields(document: dict[str, Any]) -> dict[str, Any]:
    unknown_fields = document.pop("unknown_fields") or {}
    return {**document, **unknown_fields}
