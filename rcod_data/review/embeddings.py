"""DINOv2 embeddings of boxes, with a cache on disk."""

from collections.abc import Generator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from rcod_data.duplicates.exact import compute_content_digest, compute_file_digest
from rcod_data.errors import RcodError, SkippedFile, require_extra
from rcod_data.io.files import convert_write_errors
from rcod_data.io.images import IMAGENET_MEAN, IMAGENET_STD
from rcod_data.parallel import map_threads
from rcod_data.review.crops import Crop, load_region, pad_box

MODEL = "facebook/dinov2-small"
EMBEDDING_SIZE = 768

type Embedding = NDArray[np.float16]

_PATCH_SIZE = 14
_VIEWS = ((224, 1.0), (168, 0.25))
"""The size in pixels and the background's brightness of each input that a box is shown as."""
_PADDING = 0.05
_BATCH_SIZE = 8
_CACHE_FILE = ".cache/embeddings-1.bin"  # the number changes with the method
_CACHE_RECORD = np.dtype([("key", "S32"), ("embedding", "<f2", EMBEDDING_SIZE)])


class _View(NamedTuple):
    pixels: NDArray[np.float32]  # (size, size, 3), normalized
    patch_weights: NDArray[np.float32]  # (patch count,), the object's coverage with a sum of 1


class _Input(NamedTuple):
    key: bytes
    views: list[_View]  # empty if the embedding is cached


class Embedder:
    """Computes embeddings, and loads the model only when the cache lacks one."""

    def __init__(self, dataset: Path) -> None:
        """Use the cache in the directory `dataset`."""
        self._cache_path = dataset / _CACHE_FILE

    def embed_crops(
        self, crops: Sequence[Crop], progress_label: str = ""
    ) -> Generator[Embedding | SkippedFile]:
        """Yield the embedding of each of `crops`, or the reason why its image is skipped.

        An embedding is the class token followed by the mean patch token of the object, each
        averaged over the views. Each batch is cached at once, so an interruption loses little.

        Raises:
            RcodError: If the model cannot be loaded, or the cache cannot be written.
        """
        cache = self._cache
        inputs = map_threads(self._prepare_input, crops, None, progress_label)
        for batch in batched(inputs, _BATCH_SIZE, strict=False):
            uncached = {item.key: item.views for item in batch if _has_views(item)}
            if uncached:
                self._append_to_cache(list(uncached), self._run_model(list(uncached.values())))
            yield from (cache[item.key] if isinstance(item, _Input) else item for item in batch)

    def _prepare_input(self, crop: Crop) -> _Input | SkippedFile:
        try:
            key = _compute_key(crop)
            return _Input(key, [] if key in self._cache else _render_views(crop))
        except OSError as error:
            message = f"{crop.image_path}: cannot be read ({error.strerror})."
        except RcodError as error:
            message = str(error)
        return SkippedFile(str(crop.image_path), message)

    @cached_property
    def _cache(self) -> dict[bytes, Embedding]:
        if not self._cache_path.exists():
            return {}
        record_count = self._cache_path.stat().st_size // _CACHE_RECORD.itemsize
        records = np.fromfile(self._cache_path, _CACHE_RECORD, record_count)
        return dict(zip(records["key"].tolist(), records["embedding"], strict=True))

    def _append_to_cache(self, keys: list[bytes], embeddings: NDArray[np.float16]) -> None:
        records = np.array(list(zip(keys, embeddings, strict=True)), _CACHE_RECORD)
        with convert_write_errors(self._cache_path):
            self._cache_path.parent.mkdir(parents=True, exist_ok=True)
            with self._cache_path.open("ab") as file:
                if partial_size := file.tell() % _CACHE_RECORD.itemsize:
                    file.truncate(file.tell() - partial_size)
                file.write(records.tobytes())
        self._cache.update(zip(keys, embeddings, strict=True))

    @cached_property
    def _model(self) -> Any:
        with require_extra("train"):
            import torch
            from transformers import AutoModel
            from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            model = AutoModel.from_pretrained(MODEL)
        except OSError as error:
            raise RcodError(
                f"{MODEL}: cannot be loaded. Its first use needs a network connection. ({error})"
            ) from error
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def _run_model(self, batch: list[list[_View]]) -> NDArray[np.float16]:
        model = self._model
        import torch

        features = torch.zeros(len(batch), 2, EMBEDDING_SIZE // 2)
        with torch.inference_mode():
            for views in zip(*batch, strict=True):
                pixels, weights = (
                    torch.from_numpy(np.stack(arrays)).to(model.device)
                    for arrays in zip(*views, strict=True)
                )
                tokens = model(pixels.permute(0, 3, 1, 2)).last_hidden_state  # (N, 1 + patches, D)
                object_tokens = (weights[..., None] * tokens[:, 1:]).sum(1)
                features += torch.stack([tokens[:, 0], object_tokens], 1).cpu()
        return torch.nn.functional.normalize(features, dim=2).flatten(1).half().numpy()


def _has_views(item: _Input | SkippedFile) -> TypeGuard[_Input]:
    return isinstance(item, _Input) and bool(item.views)


def _compute_key(crop: Crop) -> bytes:
    """The key depends on the content alone, so it survives a move or a rename."""
    digest = crop.digest or compute_file_digest(crop.image_path)
    description = repr((digest, crop.image_size, [*map(float, crop.box.corners)])).encode()
    outlines = [component.outline for component in crop.components]
    return compute_content_digest(b"".join([description, *outlines])).encode()


def _render_views(crop: Crop) -> list[_View]:
    import cv2

    box = crop.box
    region = pad_box(box, (_PADDING * box.width, _PADDING * box.height), crop.image_size)
    x0, y0, x1, y1 = box.corners
    rectangle = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    polygons = [component.points + 0.5 for component in crop.components] or [rectangle]
    views = []
    for size, brightness in _VIEWS:
        mask = np.zeros((size, size), np.uint8)
        for polygon in polygons:
            points = (polygon - (region.x0, region.y0)) * size / (region.width, region.height)
            cv2.fillPoly(mask, [np.round(points - 0.5).astype(np.int32)], [1])
        gain = (brightness + (1 - brightness) * mask[..., None]) / 255
        image = load_region(crop.image_path, crop.image_size, region, (size, size))
        pixels = (np.asarray(image) * gain - IMAGENET_MEAN) / IMAGENET_STD
        grid_size = size // _PATCH_SIZE
        # The offset gives an object that is thinner than a pixel uniform weights.
        coverage = mask.reshape(grid_size, _PATCH_SIZE, grid_size, -1).mean((1, 3)).ravel() + 1e-4
        weights = coverage / coverage.sum()
        views.append(_View(pixels.astype(np.float32), weights.astype(np.float32)))
    return views
