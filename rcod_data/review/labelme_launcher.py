"""Script that runs `python -m labelme` with nearly transparent fills, in LabelMe's own process.

LabelMe covers a hovered or selected box with a 50 to 60% opaque fill that no setting changes, which
hides a camouflaged object. The limit is applied to Qt's painter, since LabelMe has no stable API.
"""

import runpy

from PySide6.QtGui import QBrush, QColor, QPainter, QPainterPath

_MAX_FILL_ALPHA = 16
_fill_path = QPainter.fillPath


def _fill_path_lightly(painter: QPainter, path: QPainterPath, fill: QBrush | QColor) -> None:
    if isinstance(fill, QColor) and _MAX_FILL_ALPHA < fill.alpha() < 255:
        fill = QColor(fill.red(), fill.green(), fill.blue(), _MAX_FILL_ALPHA)
    _fill_path(painter, path, fill)


if __name__ == "__main__":
    QPainter.fillPath = _fill_path_lightly  # type: ignore[assignment]
    runpy.run_module("labelme", run_name="__main__", alter_sys=True)
