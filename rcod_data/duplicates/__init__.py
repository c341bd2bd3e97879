"""Search for identical files, near-duplicates and images of one scene."""

from rcod_data.duplicates.cache import CACHE_DIRECTORY
from rcod_data.duplicates.scenes import group_scenes
from rcod_data.duplicates.similarity import is_same_picture

__all__ = ["CACHE_DIRECTORY", "group_scenes", "is_same_picture"]
