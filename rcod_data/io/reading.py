"""Size-limited reading of binary, text and JSON files."""

import json
from pathlib import Path
from typing import Any

import msgspec

from rcod_data.errors import RcodError

MAX_JSON_MB = 1000
MAX_TEXT_MB = 100


def read_bytes(path: Path, *, limit_mb: int = MAX_JSON_MB) -> bytes:
    """Return the content of `path`.

    Raises:
        RcodError: If the file is unreadable or larger than `limit_mb` megabytes.
    """
    try:
        if path.stat().st_size > limit_mb * 1_000_000:
            raise RcodError(f"{path}: exceeds the limit of {limit_mb} MB for this kind of file.")
        return path.read_bytes()
    except OSError as error:
        raise RcodError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: Path) -> str:
    """Return the content of the UTF-8, UTF-16 or Windows-1252 text file `path`.

    Raises:
        RcodError: If the file is unreadable, too large or binary.
    """
    from charset_normalizer import from_bytes

    data = read_bytes(path, limit_mb=MAX_TEXT_MB)
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise RcodError(f"{path}: is not plain text. Save it as CSV or text, in UTF-8.")
    return str(match)


def parse_json[Record](
    data: bytes, record_type: type[Record], path: Path, description: str
) -> Record:
    """Return the JSON document `data` as an instance of `record_type`.

    Args:
        data: The content of `path`, in any encoding that JSON allows.
        record_type: The type to validate against.
        path: The file to name in errors.
        description: The format to name in errors, such as "a COCO detection file".

    Raises:
        RcodError: If `data` is not JSON or does not match `record_type`.
    """
    try:
        document: Any = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise RcodError(f"{path}: is truncated or is not JSON ({error}). Save it again.") from error
    return convert_json(document, record_type, path, description)


def convert_json[Record](
    document: Any, record_type: type[Record], path: Path, description: str
) -> Record:
    """Return the parsed JSON `document` as a `record_type`. The rest is as in `parse_json`."""
    try:
        return msgspec.convert(document, record_type, strict=False)
    except msgspec.ValidationError as error:
        raise RcodError(f"{path}: is not {description} ({error}). Correct that field.") from error


def read_json[Record](path: Path, record_type: type[Record], description: str) -> Record:
    """Return the JSON file `path` as a `record_type`. See `parse_json` for the errors."""
    return parse_json(read_bytes(path), record_type, path, description)
