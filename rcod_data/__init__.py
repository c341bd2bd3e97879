"""Camouflaged object detection datasets and training. Each job lives in a sub-package."""

__version__ = "0.2.0"
