"""The export formats with one COCO file per split: plain COCO and MMDetection."""

import hashlib
from collections.abc import Callable

from msgspec.structs import replace

from rcod_data.coco_dataset import SFR_SPLIT
from rcod_data.export.output import ExportWriter
from rcod_data.export.subsets import ExportContent, SplitSubset
from rcod_data.formats.coco import CocoCategory, CocoFile, encode_coco
from rcod_data.formats.mmdet import encode_configs, sanitize_class_name
from rcod_data.sfr.annotations import merge_canvases


def write_coco(content: ExportContent, writer: ExportWriter) -> int:
    """Write `content` with all its fields, and return the number of non-finite boxes dropped."""
    return _write_splits(content, writer, SplitSubset.to_coco)


def write_mmdet(content: ExportContent, writer: ExportWriter) -> int:
    """Write `content` with detector configs, and return the number of annotations dropped."""
    class_names = content.list_class_names()

    def convert_subset(subset: SplitSubset) -> CocoFile:
        # MMDetection numbers classes by their position, so every file lists all in one order.
        # Each split keeps its ids, which the detections of MMDetection then refer to.
        coco = subset.to_coco()
        names_by_id = coco.get_class_names()
        unused_ids = enumerate(class_names, max(names_by_id, default=0) + 1)
        ids = {name: index for index, name in (*unused_ids, *reversed(names_by_id.items()))}
        annotations = [
            replace(annotation, category_id=ids[names_by_id[annotation.category_id]])
            for annotation in coco.annotations
            if annotation.category_id in names_by_id
        ]
        categories = [CocoCategory(id=ids[name], name=sanitize_class_name(name)) for name in ids]
        return replace(coco, annotations=annotations, categories=categories)

    file_stems = {name: name for name in content.subsets}
    file_stems |= {"train": SFR_SPLIT} if content.canvases else {}
    configs = encode_configs(list(map(sanitize_class_name, class_names)), file_stems)
    for file_name, config in configs.items():
        writer.write_text(file_name, config)
    return _write_splits(content, writer, convert_subset)


def _write_splits(
    content: ExportContent, writer: ExportWriter, convert_subset: Callable[[SplitSubset], CocoFile]
) -> int:
    dropped_count = 0
    for name, subset in content.subsets.items():
        coco = convert_subset(subset)
        dropped_count += subset.annotation_count - len(coco.annotations)
        data, images = encode_coco(coco), {image.name: image for image in subset.images}
        writer.write_images(name, images)
        writer.write_text(f"{name}.json", data)
        if name == "train" and (canvases := content.canvases):
            digest = hashlib.sha256(data).hexdigest()
            merged = merge_canvases(coco, digest, convert_subset(canvases.subset), canvases.config)
            images |= {image.name: image for image in canvases.subset.images}
            writer.write_images(SFR_SPLIT, images)
            writer.write_text(f"{SFR_SPLIT}.json", encode_coco(merged))
    return dropped_count
