"""The COCO records of canvases, and their merge with the training split."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rcod_data.coco_dataset import SFR_SOURCE_KEY, Split
from rcod_data.errors import RcodError
from rcod_data.formats.coco import CocoAnnotation, CocoFile, CocoImage
from rcod_data.sfr.crop_extraction import SourceImage
from rcod_data.sfr.plan import CanvasLayout, compute_tile_boxes, translate_to_canvas
from rcod_data.sfr_config import Recipe, SfrBuildConfig

_CONFIG_KEY = "sfr_settings"

BoxReference = tuple[SourceImage, int]
"""A box that gets tiles: its image, and its index in that image."""


def build_canvas_records(
    coco: CocoFile,
    boxes: Sequence[BoxReference],
    layouts: Mapping[str, CanvasLayout],
    recipe: Recipe,
) -> CocoFile:
    """Return the images and annotations of the canvases that show a readable image.

    Args:
        coco: The training split. The new ids follow its largest ones.
        boxes: The boxes that the cells of `layouts` index.
        layouts: The canvases, by file name.
        recipe: The recipe that they were planned with.
    """
    first_image_id, first_annotation_id = _get_next_id(coco.images), _get_next_id(coco.annotations)
    # pycocotools sorts the image ids, which fails if integers are mixed with strings.
    has_string_ids = any(isinstance(image.id, str) for image in coco.images)
    images: list[CocoImage] = []
    annotations: list[CocoAnnotation] = []
    for name, (grid, size, cell_size, cells) in layouts.items():
        image_id = name if has_string_ids else first_image_id + len(images)
        previous_count = len(annotations)
        for cell in cells:
            image, box_index = boxes[cell.source]
            if image.error:
                continue
            transform = image.get_transform(box_index, cell_size, recipe)
            for index, box in compute_tile_boxes(transform, image.boxes, box_index, recipe):
                x0, y0, x1, y1 = (round(edge, 2) for edge in translate_to_canvas(box, cell).corners)
                width, height = round(x1 - x0, 2), round(y1 - y0, 2)
                source = image.annotations[index]
                annotations.append(
                    CocoAnnotation(
                        id=first_annotation_id + len(annotations),
                        image_id=image_id,
                        category_id=source.category_id,
                        bbox=(x0, y0, width, height),
                        area=round(width * height, 4),
                        iscrowd=int(bool(source.iscrowd)),
                        source_id=source.id,
                        sfr_neighbour=index != box_index,
                    )
                )
        if len(annotations) > previous_count:
            images.append(
                CocoImage(id=image_id, file_name=name, width=size, height=size, sfr_grid=grid)
            )
    return CocoFile(images=images, annotations=annotations, categories=coco.categories)


def _get_next_id(records: Sequence[CocoImage | CocoAnnotation]) -> int:
    return max([0, *(record.id for record in records if isinstance(record.id, int))]) + 1


def merge_canvases(
    train: CocoFile, train_digest: str, canvases: CocoFile, config: SfrBuildConfig
) -> CocoFile:
    """Return the content of `train_sfr.json`: the records of `train`, then those of `canvases`.

    Args:
        train: The training images and their annotations.
        train_digest: The SHA-256 of the training split's file, by which staleness is detected.
        canvases: The canvases and their tiles.
        config: The configuration that produced them.
    """
    info = train.info if isinstance(train.info, dict) else {}
    return replace(
        train,
        info={**info, SFR_SOURCE_KEY: train_digest, _CONFIG_KEY: msgspec.to_builtins(config)},
        images=train.images + canvases.images,
        annotations=train.annotations + canvases.annotations,
    )


def read_build_config(split: Split) -> SfrBuildConfig:
    """Return the configuration that the `train_sfr` split records.

    Raises:
        RcodError: If it records none.
    """
    try:
        return msgspec.convert(split.coco.info.get(_CONFIG_KEY), SfrBuildConfig)
    except msgspec.ValidationError as error:
        raise RcodError(
            f"{split.file}: has no valid info.{_CONFIG_KEY}. Run `rcod build-sfr` again."
        ) from error
