"""Parsing of the valid part of a COCO file, with an error for each invalid field."""

import hashlib
import reprlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from rcod_data.audit.issues import Issue, make_error
from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError
from rcod_data.formats.coco import (
    CocoAnnotation,
    CocoCategory,
    CocoFile,
    CocoImage,
    normalize_coco,
)
from rcod_data.io.reading import parse_json, read_bytes

UNKNOWN_SIZE = -(2**62)
"""The width or height of an image whose record has none. A missing `file_name` is ""."""

_FIRST_PLACEHOLDER_ID = -(2**62)  # plus the record's index, which keeps the ids unique
_PLACEHOLDERS: dict[str, dict[str, Any]] = {
    "images": {"file_name": "", "width": UNKNOWN_SIZE, "height": UNKNOWN_SIZE},
    "annotations": {},
    "categories": {"name": "(no name)"},
}


def parse_split_leniently(name: str, file: Path) -> tuple[Split | None, list[Issue]]:
    """Parse the COCO file `file` of the split `name`.

    Returns:
        The split without its unusable records, or None if `file` is not a JSON object, and an
        error for each invalid field.
    """
    empty_split = Split(name, file, CocoFile(images=[]), "")
    try:
        data = read_bytes(file)
        document = parse_json(data, dict[str, Any], file, "a COCO detection file")
    except RcodError as error:
        text = str(error).removeprefix(f"{file}: ")
        return None, [make_error("unreadable file", empty_split, None, text)]
    parser = _LenientCocoParser(empty_split, document)
    coco = CocoFile(
        info=document.get("info"),
        images=parser.parse_records("images", CocoImage),
        annotations=parser.parse_records("annotations", CocoAnnotation),
        categories=parser.parse_records("categories", CocoCategory),
    )
    digest = hashlib.sha256(data).hexdigest()
    return replace(empty_split, coco=normalize_coco(coco), digest=digest), parser.errors


class _LenientCocoParser:
    def __init__(self, split: Split, document: dict[str, Any]) -> None:
        self.errors: list[Issue] = []
        self._split, self._document = split, document
        images = document.get("images")
        self._file_names = {
            str(image.get("id")): image["file_name"]
            for image in (images if isinstance(images, list) else ())
            if isinstance(image, dict) and isinstance(image.get("file_name"), str)
        }

    def parse_records[Record: msgspec.Struct](
        self, key: str, record_type: type[Record]
    ) -> list[Record]:
        """Return the records of the list `key` that have, or can do without, each field."""
        items = self._document.get(key, [] if key == "annotations" else None)
        if not isinstance(items, list):
            self._add_error("missing field", None, f"has no list of {key}. Add it.")
            return []
        try:
            return msgspec.convert(items, list[record_type], strict=False)  # type: ignore[valid-type]
        except msgspec.ValidationError:
            fields = msgspec.structs.fields(record_type)
        records = []
        for index, item in enumerate(items):
            location = f"{key}[{index}]"
            if not isinstance(item, dict):
                self._add_error("bad field", None, f"{location} is not a JSON object. Remove it.")
                continue
            values = {"id": _FIRST_PLACEHOLDER_ID + index, **_PLACEHOLDERS[key]}
            values |= self._parse_fields(item, fields, location)
            if all(field.name in values for field in fields if field.required):
                records.append(record_type(**values))
        return records

    def _parse_fields(
        self, item: dict[str, Any], fields: tuple[msgspec.structs.FieldInfo, ...], location: str
    ) -> dict[str, Any]:
        file_name = item.get("file_name")
        if not isinstance(file_name, str):
            file_name = self._file_names.get(str(item.get("image_id", "")))
        values = {}
        for field in fields:
            if field.name in item:
                try:
                    values[field.name] = msgspec.convert(item[field.name], field.type, strict=False)
                except msgspec.ValidationError as error:
                    value = reprlib.repr(item[field.name])
                    text = f"{location} has the {field.name} {value} ({error}). Correct it."
                    self._add_error("bad field", file_name, text)
            elif field.required:
                text = f"{location} has no {field.name}. Add it."
                self._add_error("missing field", file_name, text)
        return values

    def _add_error(self, kind: str, file_name: str | None, text: str) -> None:
        self.errors.append(make_error(kind, self._split, file_name, text))
