"""Finding the header, the image column and the class column of a labels CSV file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rcod_data.errors import RcodError
from rcod_data.io.reading import read_text
from rcod_data.names import normalize_name
from rcod_data.sources.csv_rows import Row, parse_rows
from rcod_data.sources.name_index import NameIndex, has_image_suffix

_IMAGE_HEADER = re.compile(r"(image|img|photo|file|picture)s?(file)?(name|path|id)?|stem|path")
_CLASS_HEADER = re.compile(r"(class|label|category|species|animal)(e?s)?(name)?")
_INDEX_HEADER = re.compile(r"|unnamed:\d+|index|level\d+|row(no|number)?|no\.?|#")
_DIRECTORY_HEADER = re.compile(r"(sub)?(folder|dir|directory)|split|set|sequence|video")
_NUMBER = re.compile(r"\d+([.,]0+)?")
_DELIMITERS = ",;\t| "
_SAMPLE_CHARACTER_COUNT = 100_000
_SAMPLE_ROW_COUNT = 500
_HEADER_FIX = "Add a header row that names exactly one column 'image' and one 'class'."


class LabelRow(NamedTuple):
    """One image's class, as written in the file."""

    line_number: int
    image_name: str  # prefixed with the cells of any directory or split column
    label: str


@dataclass(frozen=True, slots=True)
class _Column:
    index: int
    title: str | None  # normalized, or None without a header row
    cells: list[str]  # the non-empty cells of the sampled rows

    @property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.cells))

    @property
    def is_counter(self) -> bool:
        """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
        ranges = (range(start, start + len(self.cells)) for start in (0, 1))
        return any(self.cells == list(map(str, numbers)) for numbers in ranges)

    @property
    def is_row_index(self) -> bool:
        return self.has_title(_INDEX_HEADER) and self.is_numeric

    def has_title(self, pattern: re.Pattern[str]) -> bool:
        return self.title is not None and bool(pattern.fullmatch(self.title))


def read_label_rows(path: Path, index: NameIndex) -> list[LabelRow]:
    """Return the data rows of the CSV file `path`, or none if it names no image of `index`.

    Raises:
        RcodError: If the file is unreadable, or its image or class column is ambiguous.
    """
    text = read_text(path)

    def count_matching_rows(delimiter: str) -> int:
        rows = parse_rows(text[:_SAMPLE_CHARACTER_COUNT], delimiter, path)
        return sum(len(row.cells) > 1 and any(map(index.find, row.cells)) for row in rows)

    header, rows = _split_header(
        parse_rows(text, max(_DELIMITERS, key=count_matching_rows), path), index
    )
    columns = _sample_columns(header, rows, index)
    image_column = _select_image_column(path, columns, index)
    if image_column is None:
        return []
    others = [column for column in columns if column is not image_column]
    class_column = _select_class_column(path, others)
    name_columns = [column for column in others if column.has_title(_DIRECTORY_HEADER)]
    name_columns = [*(c for c in name_columns if c is not class_column), image_column]
    return [
        LabelRow(
            row.line_number,
            "/".join(filter(None, (row.get_cell(column.index) for column in name_columns))),
            row.get_cell(class_column.index),
        )
        for row in rows
        if row.get_cell(image_column.index)
    ]


def _normalize_title(cell: str) -> str:
    return re.sub(r"[\s_-]|(?<=\w)\.(?=\w)", "", normalize_name(cell))


def _split_header(rows: list[Row], index: NameIndex) -> tuple[Row | None, list[Row]]:
    """Return the header row, if there is one, and the rows below it and below any title."""
    if len(rows) > 1 and _is_numbered_header(rows[0], rows[1]):
        return rows[0], rows[1:]
    first = next((i for i, row in enumerate(rows) if any(map(index.find, row.cells))), len(rows))
    candidates = [
        (position, row)
        for position, row in enumerate(rows[: min(first, _SAMPLE_ROW_COUNT)])
        if len(row.cells) > 1
    ]
    for has_names in (all, any):
        for position, row in candidates:
            titles = list(map(_normalize_title, row.cells))
            patterns = _IMAGE_HEADER, _CLASS_HEADER
            if has_names(any(map(pattern.fullmatch, titles)) for pattern in patterns):
                return row, rows[position + 1 :]
    # A row above the first match is a header in other words, or an image that the source lacks.
    for position, row in candidates:
        is_padded_title = sum(map(bool, row.cells)) == 1 and row.cells[0]
        if not is_padded_title:
            is_header = not any(has_image_suffix(c) or _NUMBER.fullmatch(c) for c in row.cells)
            return (row, rows[position + 1 :]) if is_header else (None, rows[position:])
    return None, rows[first:]


def _is_numbered_header(row: Row, next_row: Row) -> bool:
    """Return whether `row` is the header that pandas writes for columns without names."""
    is_numbered = row.cells in (["0", "1"], ["", "0", "1"], ["", "0"])
    return is_numbered and not _NUMBER.fullmatch(next_row.cells[-1])


def _sample_columns(header: Row | None, rows: list[Row], index: NameIndex) -> list[_Column]:
    first = next((i for i, row in enumerate(rows) if any(map(index.find, row.cells))), 0)
    sample = rows[max(first - _SAMPLE_ROW_COUNT // 2, 0) :][:_SAMPLE_ROW_COUNT]
    column_count = max((len(row.cells) for row in sample), default=0)
    # R's write.table gives the column of row names no title.
    if header and all(
        len(row.cells) == len(header.cells) + 1 and row.cells[0].isdecimal() and row.cells[-1]
        for row in sample
    ):
        header = Row(header.line_number, ["", *header.cells])
    columns = (
        _Column(
            column,
            _normalize_title(header.get_cell(column)) if header else None,
            [cell for row in sample if (cell := row.get_cell(column))],
        )
        for column in range(column_count)
    )
    return [column for column in columns if column.cells or column.has_title(_CLASS_HEADER)]


def _select_image_column(path: Path, columns: list[_Column], index: NameIndex) -> _Column | None:
    """Prefer file names to bare numbers and named columns to others, but never guess."""
    candidates = [column for column in columns if not column.has_title(_CLASS_HEADER)]
    if any(column.has_title(_IMAGE_HEADER) or _has_file_names(column) for column in candidates):
        candidates = [
            column
            for column in candidates
            if column.has_title(_IMAGE_HEADER) or not column.is_numeric
        ]
    if any(map(_has_file_names, candidates)):
        candidates = [column for column in candidates if not column.is_numeric]
    if len(columns) > 2:
        candidates = [column for column in candidates if not column.is_row_index]
    matches = {
        column.index: [tuple(index.find(cell)) for cell in column.cells] for column in candidates
    }
    counts = {column: len(set(filter(None, keys))) for column, keys in matches.items()}
    # A column of few distinct values, such as class ids, matches numeric stems by coincidence.
    candidates = [c for c in candidates if 2 * counts[c.index] > max(counts.values())]
    candidates = [c for c in candidates if c.has_title(_IMAGE_HEADER)] or candidates
    if not candidates:
        return None
    selected, *others = candidates
    for other in others:
        if matches[other.index] != matches[selected.index]:
            raise RcodError(
                f"{path}: columns {selected.index + 1} and {other.index + 1} could both name the "
                f"image (their first values are {selected.cells[0]!r} and {other.cells[0]!r}). "
                + _HEADER_FIX
            )
    if selected.is_row_index and selected.is_counter and selected.cells[0] == "0":
        raise RcodError(
            f"{path}: column {selected.index + 1} looks like a row index (0, 1, 2, ...), and no "
            f"other column names an image. {_HEADER_FIX}"
        )
    return selected


def _has_file_names(column: _Column) -> bool:
    return 2 * sum(map(has_image_suffix, column.cells)) > len(column.cells)


def _select_class_column(path: Path, columns: list[_Column]) -> _Column:
    candidates = [column for column in columns if column.has_title(_CLASS_HEADER)] or [
        column for column in columns if not (column.is_row_index or _has_file_names(column))
    ]
    if len(candidates) > 1:
        candidates = [column for column in candidates if column.title == "class"] or [
            column
            for column in candidates
            if not (column.is_counter or (column.is_numeric and column.has_title(_CLASS_HEADER)))
        ]
    if len(candidates) != 1:
        numbers = " or ".join(str(column.index + 1) for column in candidates)
        detail = f" (column {numbers})" if candidates else ""
        raise RcodError(f"{path}: cannot tell which column has the class{detail}. {_HEADER_FIX}")
    return candidates[0]
