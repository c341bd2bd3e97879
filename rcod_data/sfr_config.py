"""The parameters of SFR. This module has no heavy imports, so the CLI reads its defaults."""

from dataclasses import dataclass, field

from rcod_data.errors import RcodError

MAX_CANVAS_SIZE = 4096
MAX_MARGIN = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """How boxes are arranged on SFR canvases. The defaults are the paper's.

    Attributes:
        grids: The number of cells along a canvas's edge, for each grid.
        cell_size: The edge length of a cell, in pixels.
        boxes_per_batch: The number of boxes that share one set of canvases of every grid.
        canvas_size: If set, the edge length of every canvas, which overrides `cell_size`.
        margin: The context around a box, as a fraction of its width and height.
        keep_aspect: Whether to pad tiles with black instead of stretching them.

    Raises:
        RcodError: If a value is out of range.
    """

    grids: tuple[int, ...] = (2, 3, 4)
    cell_size: int = 200
    boxes_per_batch: int = 16
    canvas_size: int | None = None
    margin: float = 0.0
    keep_aspect: bool = False

    def __post_init__(self) -> None:
        if not self.grids or min(self.grids) < 1 or len(set(self.grids)) < len(self.grids):
            raise RcodError(f"grids must be distinct integers >= 1, like 2,3,4, got {self.grids}.")
        if self.boxes_per_batch < 1:
            raise RcodError(f"boxes_per_batch must be >= 1, got {self.boxes_per_batch}.")
        if not 0 <= self.margin <= MAX_MARGIN:
            raise RcodError(f"margin must be between 0 and {MAX_MARGIN}, got {self.margin}.")
        grid = max(self.grids)
        canvas_size = self.get_canvas_size(grid)
        if self.get_cell_size(grid) < 1 or canvas_size > MAX_CANVAS_SIZE:
            raise RcodError(
                f"A {grid}×{grid} canvas must be {grid:,} to {MAX_CANVAS_SIZE:,} pixels wide, got "
                f"{canvas_size:,}. Change grids, cell_size or canvas_size."
            )

    def get_cell_size(self, grid: int) -> int:
        """Return the edge length, in pixels, of a cell of `grid`."""
        return self.cell_size if self.canvas_size is None else self.canvas_size // grid

    def get_canvas_size(self, grid: int) -> int:
        """Return the edge length, in pixels, of a canvas of `grid`."""
        return self.cell_size * grid if self.canvas_size is None else self.canvas_size


@dataclass(frozen=True, slots=True, kw_only=True)
class SfrBuildConfig:
    """Everything that determines a split's canvases. It is stored in `train_sfr.json`."""

    recipe: Recipe = field(default_factory=Recipe)
    seed: int = 0
    quality: int = 95

    def __post_init__(self) -> None:
        if not 1 <= self.quality <= 100:
            raise RcodError(f"quality must be between 1 and 100, got {self.quality}.")
