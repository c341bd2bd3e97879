"""Sparse feature refinement (SFR): training boxes, resized and arranged on grids."""

from rcod_data.sfr.build import SfrSummary, build_sfr
from rcod_data.sfr.plan import plan_canvases
from rcod_data.sfr.render import RenderedCanvas, render_canvases
from rcod_data.sfr_config import Recipe

__all__ = [
    "Recipe",
    "RenderedCanvas",
    "SfrSummary",
    "build_sfr",
    "plan_canvases",
    "render_canvases",
]
