"""The export formats with one label file per image: YOLO and Pascal VOC."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from rcod_data.coco_dataset import AnnotatedImage
from rcod_data.export.output import ExportWriter
from rcod_data.export.subsets import ExportContent
from rcod_data.formats import voc, yolo
from rcod_data.formats.stems import StemAllocator
from rcod_data.io.images import PORTABLE_SUFFIXES
from rcod_data.records import LabelledBox


def write_yolo(content: ExportContent, writer: ExportWriter) -> int:
    """Write `content`, and return the number of annotations dropped, including crowd regions."""
    class_names = content.list_class_names()
    class_indices = {name: index for index, name in enumerate(class_names)}
    allocators = {name: StemAllocator() for name in content.subsets}
    dropped_count = 0
    for split_name, subset in content.list_subsets():
        images, names_by_id = {}, subset.split.coco.get_class_names()
        for image in subset.images:
            stem, suffix = (
                allocators[split_name].allocate_stem(image.name),
                image.path.suffix.lower(),
            )
            images[stem + (suffix if suffix in PORTABLE_SUFFIXES else ".png")] = image
            boxes = [
                (class_indices[labelled_box.label], labelled_box.box)
                for labelled_box, is_crowd in _list_objects(image, names_by_id)
                if not is_crowd
            ]
            dropped_count += len(image.annotations) - len(boxes)
            labels = yolo.encode_labels(boxes, *image.image_info.size)
            writer.write_text(f"labels/{split_name}/{stem}.txt", labels)
        writer.write_images(f"images/{split_name}", images)
    writer.write_text("data.yaml", yolo.encode_data_yaml(class_names, content.subsets))
    return dropped_count


def write_voc(content: ExportContent, writer: ExportWriter) -> int:
    """Write `content`, and return the number of annotations dropped. Crowds become `difficult`."""
    allocator, dropped_count = StemAllocator(allow_whitespace=False), 0
    image_sets: dict[str, list[str]] = defaultdict(list)
    for split_name, subset in content.list_subsets():
        images = {allocator.allocate_stem(image.name): image for image in subset.images}
        names_by_id = subset.split.coco.get_class_names()
        for stem, image in images.items():
            objects = _list_objects(image, names_by_id)
            dropped_count += len(image.annotations) - len(objects)
            xml = voc.encode_annotation(f"{stem}.jpg", *image.image_info.size, objects)
            writer.write_text(f"Annotations/{stem}.xml", xml)
        writer.write_images("JPEGImages", {f"{stem}.jpg": image for stem, image in images.items()})
        for set_name in (split_name,) if split_name == "test" else (split_name, "trainval"):
            image_sets[set_name] += images
    for set_name, stems in image_sets.items():
        writer.write_text(f"ImageSets/Main/{set_name}.txt", _encode_lines(stems))
    class_names = content.list_class_names()
    writer.write_text("labels.txt", _encode_lines(map(voc.sanitize_xml_text, class_names)))
    return dropped_count


def _list_objects(
    image: AnnotatedImage, class_names: Mapping[int, str]
) -> list[tuple[LabelledBox, bool]]:
    """Return (clipped box, is crowd) for each non-empty annotation of a known class."""
    return [
        (LabelledBox(box, class_names[annotation.category_id]), bool(annotation.iscrowd))
        for annotation in image.annotations
        if annotation.category_id in class_names
        and (box := annotation.get_clipped_box(*image.image_info.size))
    ]


def _encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
