"""Detection of a run's training images in the split that it is scored on."""

from collections.abc import Iterable
from pathlib import Path

from rcod_data.coco_dataset import Split, list_splits, open_split
from rcod_data.dataset import get_former_training_ids
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError
from rcod_data.evaluation.run_directory import (
    ZERO_SHOT_FILE,
    get_results_path,
    get_training_dataset,
    list_seed_directories,
    read_training_digests,
)
from rcod_data.evaluation.stored_results import matches_v1_digest
from rcod_data.formats.coco import CocoImage, ImageId
from rcod_data.parallel import map_threads

_MAX_LISTED_IMAGES = 20


class TrainingOverlapChecker:
    """Checks runs against one split, whose images it reads once."""

    def __init__(self, split: Split, *, allow_leaks: bool = False) -> None:
        """Check against `split`. With `allow_leaks`, training images give only a warning."""
        self._split, self._allow_leaks = split, allow_leaks
        self._digests: dict[ImageId, str] | None = None

    def check_run(self, run: Path) -> list[str]:
        """Return the warnings about the training images of `run`. A train split has none.

        Raises:
            RcodError: If the split has an image that `run` was trained on, by content.
        """
        split = self._split
        if split.name == "train" or (run / ZERO_SHOT_FILE).is_file():
            return []
        seed_directory = list_seed_directories(run)[0]
        digests = read_training_digests(seed_directory) or read_training_digests(run)
        leaked_ids, warnings = set[ImageId](), []
        if not digests:
            digests, leaked_ids = _infer_v1_training_images(seed_directory, split)
            if not matches_v1_digest(get_results_path(seed_directory, split.name), split):
                warnings.append(
                    f"{run} has no record of its training images (release 0.1.0 kept none), so "
                    f"{split.file} may contain some."
                )
        if digests and self._digests is None:
            self._digests = _compute_digests(split)
        leaked_ids |= {key for key, digest in (self._digests or {}).items() if digest in digests}
        names = [image.file_name for image in split.coco.images if image.id in leaked_ids]
        if not names:
            return warnings
        listing = ", ".join(names[:_MAX_LISTED_IMAGES])
        if len(names) > _MAX_LISTED_IMAGES:
            listing += f" and {len(names) - _MAX_LISTED_IMAGES:,} more"
        message = (
            f"{run}: was trained on {len(names):,} of the {len(split.coco.images):,} images of "
            f"{split.file}: {listing}."
        )
        if self._allow_leaks:
            return [f"{message} The metrics are optimistically biased."]
        raise RcodError(
            f"{message} Train a new run on the current splits, or pass --allow-leaks to accept "
            "optimistically biased metrics."
        )


def _infer_v1_training_images(run: Path, split: Split) -> tuple[set[str], set[ImageId]]:
    """Return the digests of the run's dataset's train split, and former train images in `split`.

    Images that have moved into that train split since the run cannot be told from the others.
    """
    dataset = get_training_dataset(run)
    if dataset is None or "train" not in list_splits(dataset):
        if not matches_v1_digest(get_results_path(run, split.name), split):
            return set(), set()
        dataset = split.dataset  # it has moved
    if "train" not in list_splits(dataset):
        return set(), set()
    train = open_split(dataset, "train")
    images = [image for image in train.coco.images if not image.unboxed_object]
    is_own_dataset = dataset.resolve() == split.dataset.resolve()
    is_unchanged = matches_v1_digest(get_results_path(run, split.name), split)
    former_ids = (
        get_former_training_ids(dataset, split.name) if is_own_dataset and not is_unchanged else ()
    )
    return set(_compute_digests(train, images).values()), set(former_ids)


def _compute_digests(split: Split, images: Iterable[CocoImage] | None = None) -> dict[ImageId, str]:
    """Return the digest of each readable file among `images`, by default all of `split`."""
    images = list(split.coco.images if images is None else images)

    def compute_digest(image: CocoImage) -> str | None:
        try:
            return compute_file_digest(split.get_image_path(image))
        except OSError, ValueError, RcodError:
            return None

    digests = map_threads(compute_digest, images, None, f"Hashing {split.name}")
    return {image.id: digest for image, digest in zip(images, digests, strict=True) if digest}
