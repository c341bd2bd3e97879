"""Splitting a CSV file, as spreadsheets and pandas save it, into rows."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from rcod_data.errors import RcodError


class Row(NamedTuple):
    """A row with at least one non-empty cell."""

    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Return the text in `column`, or "" if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""


def parse_rows(text: str, delimiter: str, path: Path) -> list[Row]:
    """Return the rows of `text` with stripped cells, without empty rows and Excel's `sep=` line.

    Raises:
        RcodError: If `text`, the content of `path`, is not valid CSV.
    """
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise RcodError(f"{path}: line {reader.line_num} is not valid CSV ({error}).") from error
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("sep=")]
