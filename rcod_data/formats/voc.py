"""The Pascal VOC annotation format."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rcod_data.records import LabelledBox

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\ufffe\uffff]")


def sanitize_xml_text(text: str) -> str:
    """Return `text` on one line, with the characters that XML forbids replaced by spaces."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def encode_annotation(
    file_name: str, width: int, height: int, objects: Iterable[tuple[LabelledBox, bool]]
) -> bytes:
    """Return the XML of a `width` by `height` image, given its (box, difficult) `objects`.

    VOC counts pixels from 1 and includes both ends, so the first pixel is 1, 1, 1, 1.
    """
    root = Element("annotation")
    _add_children(root, folder="JPEGImages", filename=file_name)
    _add_children(SubElement(root, "size"), width=width, height=height, depth=3)
    _add_children(root, segmented=0)
    for labelled_box, difficult in objects:
        node = SubElement(root, "object")
        _add_children(
            node, name=labelled_box.label, pose="Unspecified", truncated=0, difficult=int(difficult)
        )
        x0, y0, x1, y1 = map(round, labelled_box.box.corners)
        left, top = min(x0 + 1, width), min(y0 + 1, height)
        corners = {"xmin": left, "ymin": top, "xmax": max(x1, left), "ymax": max(y1, top)}
        _add_children(SubElement(node, "bndbox"), **corners)
    indent(root)
    data: bytes = tostring(root)
    return data + b"\n"


def _add_children(parent: Element, /, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = sanitize_xml_text(str(value))
