"""Class lists: the built-in ones, and files as users and other tools write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rcod_data.errors import RcodError
from rcod_data.io.reading import read_json, read_text
from rcod_data.names import normalize_name, normalize_whitespace
from rcod_data.sources.csv_rows import Row, parse_rows

BUILT_IN_LISTS = ("cod10k", "nc4k", "camo")
MAX_CLASSES = 10_000

_NAME_HEADER = re.compile(r"(class|label|category)?(e?s)?[ _-]?(names?)?|categories")
_ID_HEADER = re.compile(r"((class|label|category|pixel)[ _-]?)?(id|index|value)")
_BACKGROUND = re.compile(r"_*(background|bg|unlabell?ed|void)_*")
_VOID = re.compile(r"_*(void|ignored?|unlabell?ed|border|boundary)_*")
_VOID_VALUES = 255, 65535
_IGNORE_MARKER = "__ignore__"  # LabelMe's first line, which has the value -1
_NUMBERED_NAME = re.compile(r"(0|[1-9]\d{0,7})(?:[.)]?\s+|\s*:\s*)(\S.*)")


class _ClassEntry(NamedTuple):
    name: str
    value: int | None = None  # an id that the file states


@dataclass(frozen=True, slots=True)
class ClassList:
    """The entries of a class list, in order."""

    source: str  # the file or built-in name, for messages
    entries: list[_ClassEntry]
    may_have_header: bool = False  # the first entry is a word such as "class"

    @property
    def notes(self) -> list[str]:
        """Messages for the user about lines that may not be classes."""
        note = (
            f"{self.source}: the first line, {self.entries[0].name!r}, was read as a class. "
            "If it is a header, prefix it with # and run the command again."
        )
        return [note] if self.may_have_header else []

    @property
    def names(self) -> list[str]:
        """The class names, with the first spelling of each."""
        return remove_duplicate_names(entry.name for entry in self.entries)

    def get_names_by_value(self) -> dict[int, str]:
        """Return the class of each value of a semantic label map, except background and void.

        Entries without an id count from 1, or from 0 if the first one names the background.

        Raises:
            RcodError: If the list gives the value 0 to a class or a value to two classes, or if
                its first line may be a header, which would shift every value.
        """
        if self.may_have_header:
            raise RcodError(
                f"{self.source}: the first line, {self.entries[0].name!r}, may be a header. Delete "
                "it, or put a line 'background' above it if it is the class of the value 1."
            )
        entries = [entry for entry in self.entries if entry.name != _IGNORE_MARKER]
        start = 0 if entries and _is_background(entries[0].name) else 1
        names: dict[int, str] = {}
        for position, entry in enumerate(entries, start):
            value = position if entry.value is None else entry.value
            if value == 0 and not _is_background(entry.name):
                raise RcodError(
                    f"{self.source}: gives the value 0 to {entry.name!r}, but 0 is the background "
                    "of a --semantic map. Name it 'background', or number the classes from 1."
                )
            if names.setdefault(value, entry.name) != entry.name:
                raise RcodError(
                    f"{self.source}: gives the value {value} to both {names[value]!r} and "
                    f"{entry.name!r}. Correct one."
                )
        return {
            value: name
            for value, name in sorted(names.items())
            if value and not (value in _VOID_VALUES and _VOID.fullmatch(normalize_name(name)))
        }


def read_class_list(name_or_path: str | Path) -> ClassList:
    """Read a built-in class list, or a text, CSV, JSON or YAML file of class names.

    Raises:
        RcodError: If the file is missing or ambiguous, or has no or too many classes.
    """
    path = Path(name_or_path)
    if str(name_or_path).casefold() in BUILT_IN_LISTS:
        path = Path(__file__).with_name("classes") / f"{str(name_or_path).casefold()}.txt"
        names = path.read_text(encoding="utf-8").splitlines()
        return ClassList(str(name_or_path), [_ClassEntry(name) for name in names])
    if not path.is_file():
        raise RcodError(
            f"--classes must be {', '.join(BUILT_IN_LISTS)} or an existing file, got {path}"
        )
    is_document = path.suffix.lower() in (".json", ".yaml", ".yml")
    entries = _read_document(path) if is_document else _read_lines(path)
    entries = [_ClassEntry(normalize_whitespace(name), value) for name, value in entries]
    if not 0 < len(entries) <= MAX_CLASSES:
        raise RcodError(
            f"{path}: must have 1 to {MAX_CLASSES:,} class names, one per line, "
            f"but has {len(entries):,}."
        )
    may_have_header = not is_document and entries[0].value is None
    return ClassList(str(path), entries, may_have_header and _is_name_header(entries[0].name))


def remove_duplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with only the first spelling of each class."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(normalize_name(name), name)
    return list(spellings.values())


def _is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(normalize_name(name)))


def _is_name_header(cell: str) -> bool:
    return bool(cell and _NAME_HEADER.fullmatch(normalize_name(cell)))


def _read_lines(path: Path) -> list[_ClassEntry]:
    text = re.sub(r"(?m)^[ \t]*#[^\r\n]*", "", read_text(path))
    lines = text.splitlines()
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    rows = parse_rows(text, delimiter, path)
    cells_by_row = [list(filter(None, row.cells)) for row in rows]
    if len(rows) == 1:
        return [_ClassEntry(cell) for cell in cells_by_row[0]]
    if any(len(cells) > 1 for cells in cells_by_row):
        return _parse_table(path, rows)
    names = [cells[0] for cells in cells_by_row]
    matches = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if len({match[1] for match in matches}) == len(names):
        return [_ClassEntry(match[2], int(match[1])) for match in matches]
    return [_ClassEntry(name) for name in names]


def _parse_table(path: Path, rows: list[Row]) -> list[_ClassEntry]:
    """Read a table with a column of names and, optionally, ids or RGB colours."""
    rows = rows[_count_title_rows(rows) :]
    header, titles = rows[0], [normalize_name(cell) for cell in rows[0].cells]
    has_header = not any(map(str.isdecimal, titles)) or titles == ["", "0"]
    data_rows = rows[1:] if has_header else rows
    columns = [
        [row.get_cell(index) for row in data_rows]
        for index in range(max(len(row.cells) for row in rows))
    ]
    id_indices = [i for i, cells in enumerate(columns) if all(map(str.isdecimal, cells))]
    name_indices = [i for i, cells in enumerate(columns) if any(cells) and i not in id_indices]
    if has_header and len(name_indices) > 1 and all(titles[1:]) and len(titles) == len(columns):
        name_indices = [i for i in name_indices if _is_name_header(titles[i])]
    if len(name_indices) != 1 or not all(columns[name_indices[0]]):
        row = next(row for row in rows if sum(map(bool, row.cells)) > 1)
        raise RcodError(
            f"{path}: line {row.line_number} has several cells ({', '.join(row.cells)}). Write one "
            "class per line, in double quotes if it contains a comma, or an id and a name."
        )
    names = columns[name_indices[0]]
    indices_by_title = {normalize_name(header.get_cell(i)): i for i in id_indices}
    values: list[int | None] = [None] * len(names)
    if has_header and indices_by_title.keys() >= set("rgb"):
        channels = (map(int, columns[indices_by_title[channel]]) for channel in "rgb")
        values = [r << 16 | g << 8 | b for r, g, b in zip(*channels, strict=True)]
    if has_header:  # the unnamed index of a pandas frame is not an id
        id_indices = [i for title, i in indices_by_title.items() if _ID_HEADER.fullmatch(title)]
    if len(id_indices) == 1:
        values = list(map(int, columns[id_indices[0]]))
    return list(map(_ClassEntry, names, values, strict=True))


def _count_title_rows(rows: list[Row]) -> int:
    """Return the number of rows above a header that names both an id and a name column."""
    for index, row in enumerate(rows):
        titles = list(map(normalize_name, row.cells))
        if any(map(_ID_HEADER.fullmatch, titles)) and any(map(_is_name_header, titles)):
            return index
    return 0


def _read_document(path: Path) -> list[_ClassEntry]:
    """Read a list of names, a mapping between ids and names, COCO categories or a YOLO config."""
    document = (
        read_json(path, object, "a class list")
        if path.suffix.lower() == ".json"
        else (_read_yaml(path))
    )
    is_zero_based = isinstance(document, dict) and "names" in document  # YOLO has no background id
    for key in ("names", "classes", "categories", "id2label"):
        if isinstance(document, dict) and isinstance(document.get(key), list | dict):
            document = document[key]
    items = list(document.items()) if isinstance(document, dict) else document
    entries = list(map(_parse_item, items)) if isinstance(items, list) else [None]
    if None in entries:
        raise RcodError(
            f"{path}: is not a list of class names, a mapping between ids and names, or a file "
            "with the key 'names' or 'categories'."
        )
    valid_entries = list(filter(None, entries))
    if all(entry.value is not None for entry in valid_entries):
        valid_entries.sort(key=lambda entry: entry.value or 0)
    return [_ClassEntry(entry.name) for entry in valid_entries] if is_zero_based else valid_entries


def _read_yaml(path: Path) -> Any:
    import yaml

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)  # which keeps "no" and "1" as text
    except (yaml.YAMLError, RecursionError) as error:
        raise RcodError(f"{path}: is not valid YAML ({error}).") from error


def _parse_item(item: Any) -> _ClassEntry | None:
    match item:
        case str(name) if name.strip():
            return _ClassEntry(name)
        case {"name": str(name), "id": int(value) | str(value)} | (
            int(value) | str(value),
            str(name),
        ) if str(value).isdecimal() and name.strip():
            return _ClassEntry(name, int(value))
        case (str(name), int(value) | str(value)) if str(value).isdecimal() and name.strip():
            return _ClassEntry(name, int(value))
    return None
