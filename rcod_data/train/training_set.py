"""The images that a run trains on, and the snapshot from which it resumes."""

import hashlib
import os
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rcod_data.coco_dataset import (
    SFR_SPLIT,
    Split,
    get_sfr_status,
    list_splits,
    open_split,
)
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.files import write_file
from rcod_data.io.reading import read_bytes
from rcod_data.parallel import map_threads
from rcod_data.train.samples import Sample, read_samples
from rcod_data.train_config import Settings, Sfr

SNAPSHOT_FILE = "training-set.json"


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingSet:
    """The training samples of a dataset.

    Attributes:
        classes: The class names that labels index.
        samples: The images, followed by any offline SFR canvases.
        digests: The content digest of each sample.
        sfr: The SFR mode, never "auto".
        split_digest: The digest of the train split's COCO file.
        fingerprint: A digest of the COCO files and file sizes that can change the weights.
        skipped_duplicates: The number of images omitted as copies of val or test images.
        skipped: The invalid files.
    """

    classes: tuple[str, ...]
    samples: list[Sample]
    digests: list[str]
    sfr: Sfr
    split_digest: str
    fingerprint: str
    skipped_duplicates: int
    skipped: list[SkippedFile]

    @property
    def canvas_count(self) -> int:
        return sum(sample.is_canvas for sample in self.samples)


def open_evaluation_splits(dataset: Path) -> dict[str, Split]:
    """Return those of "val" and "test" that `dataset` has with at least one box, by name."""
    splits = [open_split(dataset, name) for name in list_splits(dataset) if name != "train"]
    return {split.name: split for split in splits if split.coco.annotations}


def compute_image_digests(splits: Iterable[Split]) -> dict[Path, str]:
    """Return the content digest of each image of `splits`, or "" if it is unreadable."""
    paths = []
    for split in splits:
        for image_info in split.coco.images:
            with suppress(RcodError):  # the evaluation reports an invalid file_name
                paths.append(split.get_image_path(image_info))
    return dict(zip(paths, _compute_digests(paths), strict=True))


def _compute_digests(paths: list[Path]) -> list[str]:
    def compute_digest(path: Path) -> str:
        try:
            return compute_file_digest(path)
        except OSError:
            return ""

    return list(map_threads(compute_digest, paths, None, "Hashing images"))


def read_training_set(
    dataset: Path,
    settings: Settings,
    val: Split | None = None,
    excluded_digests: Set[str] = frozenset(),
) -> TrainingSet:
    """Return the training set of `dataset`.

    Args:
        dataset: A directory of COCO splits.
        settings: Selects the canvases, and whether images marked as duplicates are kept.
        val: The split that selects the epoch, which is part of the fingerprint.
        excluded_digests: The content of further images to omit as duplicates.

    Raises:
        RcodError: If no readable image has a box, or requested canvases are missing or stale.
    """
    train, sfr = open_split(dataset, "train"), _resolve_sfr(dataset, settings)
    image_infos = [image_info for image_info in train.coco.images if not image_info.unboxed_object]
    samples, skipped = read_samples(train, image_infos)
    digests = _compute_digests([sample.path for sample in samples])
    duplicate_ids = {info.id for info in image_infos if info.duplicate_of}
    duplicate_ids = set() if settings.keep_duplicates else duplicate_ids
    pairs = list(zip(samples, digests, strict=True))
    duplicate_ids |= {sample.id for sample, digest in pairs if digest in excluded_digests}
    pairs = [(sample, digest) for sample, digest in pairs if sample.id not in duplicate_ids]
    if not any(sample.boxes for sample, _ in pairs):
        advice = skipped[0].message if skipped else "Run `rcod check` to see why."
        if duplicate_ids:
            advice = f"{len(duplicate_ids):,} are copies of val or test images (--keep-duplicates)."
        raise RcodError(f"{train.file}: has no usable image with a box to train on. {advice}")
    file_digests = [train.digest, val.digest if val else ""]
    if sfr == "offline":
        offline = open_split(dataset, SFR_SPLIT)
        leaked_boxes = {box.id for box in train.coco.annotations if box.image_id in duplicate_ids}
        leaked_ids = {a.image_id for a in offline.coco.annotations if a.source_id in leaked_boxes}
        image_infos = [i for i in offline.coco.images if i.sfr_grid and i.id not in leaked_ids]
        canvases, skipped_canvases = read_samples(offline, image_infos)
        pairs += zip(canvases, _compute_digests([canvas.path for canvas in canvases]), strict=True)
        skipped, file_digests = skipped + skipped_canvases, [*file_digests, offline.digest]
    file_sizes = [sample.path.stat().st_size for sample, _ in pairs]
    return TrainingSet(
        classes=tuple(train.coco.get_class_names().values()),
        samples=[sample for sample, _ in pairs],
        digests=[digest for _, digest in pairs],
        sfr=sfr,
        split_digest=train.digest,
        fingerprint=hashlib.sha256(repr((file_digests, file_sizes)).encode()).hexdigest(),
        skipped_duplicates=len(duplicate_ids),
        skipped=skipped,
    )


def _resolve_sfr(dataset: Path, settings: Settings) -> Sfr:
    if settings.sfr in ("online", "off"):
        return settings.sfr
    if (settings.sfr, settings.tune) == ("auto", "reference"):
        return "off"
    status = get_sfr_status(dataset)
    if settings.sfr == "offline" and status != "current":
        cause = "has no SFR canvases" if status == "none" else "its SFR canvases are stale"
        raise RcodError(f"{dataset}: {cause}. Run `rcod build-sfr` first, or use --sfr online.")
    return "offline" if status == "current" else "online"


def write_snapshot(run: Path, dataset: Path, training_set: TrainingSet) -> None:
    """Store `training_set` in `run`, with its paths relative to `dataset`."""
    content = msgspec.json.encode(
        training_set, enc_hook=lambda path: Path(os.path.relpath(path, dataset)).as_posix()
    )
    write_file(run / SNAPSHOT_FILE, content)


def read_snapshot(run: Path, dataset: Path) -> TrainingSet | None:
    """Return the training set stored in `run`, if `dataset` still has all of its image files."""
    try:
        snapshot = msgspec.json.decode(
            read_bytes(run / SNAPSHOT_FILE),
            type=TrainingSet,
            dec_hook=lambda _, relative_path: dataset / relative_path,
        )
    except RcodError, msgspec.DecodeError:
        return None
    is_intact = _compute_digests([sample.path for sample in snapshot.samples]) == snapshot.digests
    return snapshot if is_intact else None
