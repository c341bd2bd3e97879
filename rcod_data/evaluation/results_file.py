"""Parsing of results files: COCO's, Ultralytics' and those of `rcod predict`."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from rcod_data.errors import RcodError
from rcod_data.evaluation.detections import DetectionTable
from rcod_data.formats.coco import ImageId
from rcod_data.io.reading import parse_json, read_bytes

PREDICTIONS_FILE = "predictions.json"

_BATCH_BYTES = 100_000
_RECORD_SEPARATOR = re.compile(rb"\}\s*,\s*\{")
_DESCRIPTION = "a COCO results file, which is a list of {image_id, category_id, bbox, score}"
_PICKLE_SIGNATURE = b"\x80"


@dataclass(frozen=True, kw_only=True)
class PredictedBox:
    """A detection of `rcod predict`."""

    label: str
    score: float
    bbox: tuple[float, float, float, float]  # x, y, width, height in the EXIF-transposed image


@dataclass(frozen=True, kw_only=True)
class ImagePrediction:
    """The detections of `rcod predict` on one image."""

    file: str
    width: int
    height: int
    picture: str | None = None  # the visualization, relative to the output directory
    boxes: tuple[PredictedBox, ...]  # the highest score first


@dataclass(frozen=True, kw_only=True)
class PredictionsFile:
    """The `predictions.json` of `rcod predict`."""

    run: str  # or the name of a checkpoint
    threshold: float
    classes: tuple[str, ...] = ()  # the detector's; release 0.1.0 did not store them
    photos: tuple[ImagePrediction, ...]


class ImageReference(NamedTuple):
    """What a results file says about one image."""

    image_id: ImageId | None
    file_name: str | None = None
    size: tuple[int, int] | None = None  # width and height


@dataclass(frozen=True, slots=True)
class ResultsFile:
    """A results file whose images and classes are not yet matched to a split's."""

    path: Path
    images: list[ImageReference]
    detections: DetectionTable  # its image indices refer to `images`
    # Only `rcod predict` has these. Its category ids are indices into `class_names`.
    class_names: list[str] | None = None
    lists_all_classes: bool = False
    score_threshold: float = 0


class _Record(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None


def locate_results_file(path: Path) -> Path:
    """Return `path`, or the `predictions.json` in it if it is a directory that has one."""
    return path / PREDICTIONS_FILE if (path / PREDICTIONS_FILE).is_file() else path


def read_results_file(path: Path) -> ResultsFile:
    """Parse the results file `path`. An empty file has no detections.

    Raises:
        RcodError: If it is unreadable, of another format, or has a non-finite number.
    """
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8).lstrip() or b"[]"
    if data.startswith(_PICKLE_SIGNATURE):
        raise RcodError(
            f"{path}: is a pickle, not JSON. MMDetection's test loop writes its results to "
            "<outfile_prefix>.bbox.json; pass that file."
        )
    if data.startswith(b"{") and b'"photos"' in data:
        results = _convert_predictions(parse_json(data, PredictionsFile, path, "predictions"), path)
    else:
        try:
            results = _convert_records(_decode_batches(data), path)
        except msgspec.DecodeError:
            # This slower parser reads every encoding, and its errors locate the invalid record.
            results = _convert_records([parse_json(data, list[_Record], path, _DESCRIPTION)], path)
    is_finite = np.isfinite(results.detections.boxes).all(1) & np.isfinite(
        results.detections.scores
    )
    if not is_finite.all():
        raise RcodError(
            f"{path}: bbox and score must be finite, in detection {is_finite.argmin()}."
        )
    return results


def _decode_batches(data: bytes) -> Iterator[list[_Record]]:
    """Yield the records in batches, since a record takes six times the memory of a table row.

    Raises:
        msgspec.DecodeError: If `data` is invalid, or a batch ends in a string or a nested list.
    """
    decoder, start, prefix = msgspec.json.Decoder(list[_Record], strict=False), 0, b""
    while separator := _RECORD_SEPARATOR.search(data, start + _BATCH_BYTES):
        yield decoder.decode(prefix + data[start : separator.start()] + b"}]")
        start, prefix = separator.end(), b"[{"
    yield decoder.decode(prefix + data[start:])


def _convert_records(batches: Iterable[Sequence[_Record]], path: Path) -> ResultsFile:
    image_indices: dict[tuple[ImageId, str | None], int] = defaultdict(count().__next__)
    tables = [
        DetectionTable.from_records(batch, image_indices, ("image_id", "file_name"))
        for batch in batches
    ]
    images = [ImageReference(*key) for key in image_indices]
    return ResultsFile(path, images, DetectionTable.from_tables(tables))


def _convert_predictions(predictions: PredictionsFile, path: Path) -> ResultsFile:
    labels = (box.label for image in predictions.photos for box in image.boxes)
    class_names = list(dict.fromkeys([*predictions.classes, *labels]))
    class_indices = {name: index for index, name in enumerate(class_names)}
    records = [
        _Record(index, class_indices[box.label], box.bbox, box.score)
        for index, image in enumerate(predictions.photos)
        for box in image.boxes
    ]
    return ResultsFile(
        path,
        [ImageReference(None, item.file, (item.width, item.height)) for item in predictions.photos],
        DetectionTable.from_records(
            records, {index: index for index in range(len(predictions.photos))}
        ),
        class_names=class_names,
        lists_all_classes=bool(predictions.classes),
        score_threshold=predictions.threshold,
    )
