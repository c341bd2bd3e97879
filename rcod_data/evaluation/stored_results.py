"""The manifest beside a run's results file, which identifies the images that it was made on."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError
from rcod_data.evaluation.detections import Detection, IntArray
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.evaluation.results_file import ResultsFile
from rcod_data.formats.coco import ImageId
from rcod_data.io.files import write_files
from rcod_data.io.reading import read_json

MANIFEST_SUFFIX = ".manifest"
V1_DIGEST_SUFFIX = ".sha256"


class ImageIdentity(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What distinguishes an image from one with the same id in another dataset."""

    id: ImageId
    file_name: str
    width: int
    height: int
    file_size: int | None  # None if the file is unavailable

    def is_same_image(self, other: ImageIdentity | None) -> bool:
        """Return whether `other` equals this, apart from an unknown `file_size`."""
        if other is not None and None in (self.file_size, other.file_size):
            other = msgspec.structs.replace(other, file_size=self.file_size)
        return other == self


class ResultsManifest(msgspec.Struct, frozen=True, kw_only=True):
    """The split that a results file was made on. It omits the boxes, which review may change."""

    dataset: str  # an absolute path
    split: str
    class_names: dict[int, str]
    images: list[ImageIdentity]
    results_size: int  # in bytes, so that a results file that was replaced is noticed
    parameters: int | None = None
    flops: int | None = None

    def count_shared_images(self, images: Sequence[ImageIdentity]) -> int:
        """Return how many of `images` the detector was run on."""
        stored = {image.id: image for image in self.images}
        return sum(image.is_same_image(stored.get(image.id)) for image in images)


def identify_images(split: Split) -> list[ImageIdentity]:
    """Return the identity of each image of `split`."""

    def get_file_size(name: str) -> int | None:
        try:
            return os.path.getsize(os.path.join(split.image_directory, name))
        except OSError, ValueError:
            return None

    return [
        ImageIdentity(image.id, image.file_name, *image.size, get_file_size(image.posix_name))
        for image in split.coco.images
    ]


def write_stored_results(
    path: Path,
    split: Split,
    detections: Sequence[Detection],
    parameters: int | None,
    flops: int | None,
) -> None:
    """Write `detections` to `path` as a COCO results file, and its manifest beside it."""
    data = msgspec.json.encode(detections)
    manifest = ResultsManifest(
        dataset=str(split.dataset.resolve()),
        split=split.name,
        class_names=split.coco.get_class_names(),
        images=identify_images(split),
        results_size=len(data),
        parameters=parameters,
        flops=flops,
    )
    write_files({path: data, path.with_suffix(MANIFEST_SUFFIX): msgspec.json.encode(manifest)})


def read_manifest(results_path: Path) -> ResultsManifest | None:
    """Return the manifest of the results file `results_path`, if it has a current one."""
    path = results_path.with_suffix(MANIFEST_SUFFIX)
    if not (path.is_file() and results_path.is_file()):
        return None
    manifest = read_json(path, ResultsManifest, "a results manifest")
    return manifest if manifest.results_size == results_path.stat().st_size else None


def covers_split(results_path: Path, split: Split) -> bool:
    """Return whether a run's results file is for the classes and for every image of `split`."""
    if not results_path.with_suffix(MANIFEST_SUFFIX).exists():
        return results_path.is_file() and matches_v1_digest(results_path, split)
    manifest = read_manifest(results_path)
    return (
        manifest is not None
        and manifest.class_names == split.coco.get_class_names()
        and manifest.count_shared_images(identify_images(split)) == len(split.coco.images)
    )


def matches_v1_digest(results_path: Path, split: Split) -> bool:
    """Return whether release 0.1.0 made `results_path` on the images and classes of `split`."""
    images = [(image.id, image.file_name, *image.size) for image in split.coco.images]
    content = msgspec.json.encode([images, list(split.coco.get_class_names().items())])
    path = results_path.with_suffix(V1_DIGEST_SUFFIX)
    return (
        path.is_file() and path.read_bytes().strip() == hashlib.sha256(content).hexdigest().encode()
    )


def match_stored_images(
    results: ResultsFile, manifest: ResultsManifest, split: Split, ground_truth: GroundTruth
) -> IntArray:
    """Return the index in `ground_truth` of each image of `results`, or -1 if it has left.

    Raises:
        RcodError: If `manifest` lacks an image of `split`, or has other classes.
    """
    new_count = len(split.coco.images) - manifest.count_shared_images(identify_images(split))
    if new_count or manifest.class_names != ground_truth.class_names:
        difference = f"{new_count:,} other images" if new_count else "another class list"
        raise RcodError(
            f"{results.path}: was made on the {manifest.split} split of {manifest.dataset}, and "
            f"{split.file} has {difference} now. Run the detector on it with `rcod eval --run`."
        )
    indices = ground_truth.indices_by_image_id
    return np.array(
        [-1 if key is None else indices.get(key, -1) for key, *_ in results.images], np.int64
    )
