"""How to interpret a results file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from rcod_data.class_matching import ClassMap
from rcod_data.coco_dataset import merge_class_names, open_splits
from rcod_data.errors import RcodError
from rcod_data.evaluation_config import ClassIds
from rcod_data.sources.class_lists import BUILT_IN_LISTS, read_class_list


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultsOptions:
    """The meaning of the classes in a results file.

    Attributes:
        class_ids: Whether `category_id` is the dataset's id, or an index into `classes`.
        classes: The detector's class names, in order. By default those of a YOLO export.
        class_map: Synonyms from the detector's class names to the dataset's.
    """

    class_ids: ClassIds = "auto"
    classes: Sequence[str] | None = None
    class_map: ClassMap | None = None

    def __post_init__(self) -> None:
        if self.class_ids not in get_args(ClassIds):
            choices = ", ".join(get_args(ClassIds))
            raise RcodError(f"class_ids must be one of {choices}, got {self.class_ids!r}.")


def load_detector_classes(source: str | Path) -> list[str]:
    """Return the class names in `source`, in order.

    Args:
        source: "cod10k", "nc4k", "camo", a dataset directory, or a file that `read_class_list`
            reads, such as the `data.yaml` of Ultralytics.

    Raises:
        RcodError: If `source` is unreadable or has no class list.
    """
    path = Path(source)
    if path.is_dir() and str(source).casefold() not in BUILT_IN_LISTS:
        return merge_class_names(open_splits(path))
    return [entry.name for entry in read_class_list(source).entries]
