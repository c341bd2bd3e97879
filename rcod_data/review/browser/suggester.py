"""Embedding and fitting in the background, so that the page never waits for the model."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import chain, zip_longest
from pathlib import Path

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.review.browser.schema import SuggestionStatus
from rcod_data.review.classifier import Prediction, Sample, predict_classes
from rcod_data.review.crops import BoxId, Crop
from rcod_data.review.embeddings import Embedder, Embedding

type WorkingSet = tuple[Mapping[Sample, str], Sequence[BoxId]]
"""The labelled samples with their classes, and the unlabelled boxes to rank."""

_FIT_TIMEOUT_SECONDS = 0.08
_SHUTDOWN_TIMEOUT_SECONDS = 10
_REFIT_INTERVAL_SECONDS = 5


class BackgroundSuggester:
    """Keeps a prediction for the working set up to date.

    Attributes:
        prediction: The result of the latest fit. It may lack the newest labels.
        skipped: The images that could not be read.
    """

    def __init__(
        self,
        dataset: Path,
        get_working_set: Callable[[], WorkingSet],
        create_crops: Callable[[Sequence[Sample]], Mapping[Sample, Crop]],
    ) -> None:
        """Start no work until `update_prediction` is called.

        Args:
            dataset: The directory with the embedding cache.
            get_working_set: Returns the current working set. It is called on other threads.
            create_crops: Returns the crops of those samples that still exist, likewise.
        """
        self._embedder = Embedder(dataset)
        self._get_working_set = get_working_set
        self._create_crops = create_crops
        self._embeddings: dict[Sample, Embedding] = {}
        self._unreadable: set[Sample] = set()
        self._progress = 0, 0
        self._error = ""
        self._lock = threading.Lock()
        self._is_closed = False
        self._is_outdated = True
        self._fit_pool = ThreadPoolExecutor(1)
        self._fit: Future[None] | None = None
        self._fit_seconds = 0.0
        self._embedding_thread: threading.Thread | None = None
        self.prediction: Prediction | None = None
        self.skipped: dict[SkippedFile, None] = {}

    def invalidate_prediction(self) -> None:
        """Record that the working set has changed."""
        self._is_outdated = True

    def discard_embeddings(self) -> None:
        """Look up every embedding in the cache again, because images or masks may have changed."""
        self._embeddings, self._unreadable, self._is_outdated = {}, set(), True

    def update_prediction(self) -> None:
        """Start embedding and fitting if necessary. Wait for the fit only if fits are quick."""
        with self._lock:
            thread = self._embedding_thread
            is_embedding = thread is not None and thread.is_alive()
            if self._is_outdated and not (is_embedding or self._error or self._is_closed):
                # A daemon, since a download of the model cannot be cancelled.
                self._embedding_thread = threading.Thread(target=self._embed_samples, daemon=True)
                self._embedding_thread.start()
        if self._is_outdated:
            self._submit_fit()
        if self._fit and self._fit_seconds < _FIT_TIMEOUT_SECONDS:
            wait([self._fit], _FIT_TIMEOUT_SECONDS)

    def get_status(self) -> SuggestionStatus:
        """Return whether work is in progress, and a message for the user."""
        is_embedding = self._embedding_thread is not None and self._embedding_thread.is_alive()
        is_busy = is_embedding or (self._fit is not None and not self._fit.done())
        done_count, total_count = self._progress
        if self._error:
            return SuggestionStatus(is_busy, f"No suggestions. {self._error}")
        if done_count < total_count:
            return SuggestionStatus(is_busy, f"Embedding boxes: {done_count:,} of {total_count:,}")
        return SuggestionStatus(is_busy)

    def close(self) -> None:
        """Stop the background work."""
        with self._lock:
            self._is_closed = True
        self._fit_pool.shutdown(cancel_futures=True)
        if self._embedding_thread:
            self._embedding_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)

    def _submit_fit(self) -> None:
        with self._lock:
            is_queued = self._fit is not None and not (self._fit.running() or self._fit.done())
            if not (is_queued or self._is_closed):
                self._fit = self._fit_pool.submit(self._fit_classifier)

    def _fit_classifier(self) -> None:
        start_time = time.monotonic()
        self._is_outdated = False
        self.prediction = predict_classes(self._embeddings, *self._get_working_set())
        self._fit_seconds = time.monotonic() - start_time

    def _embed_samples(self) -> None:
        try:
            while not self._is_closed and (crops := self._create_crops(self._list_missing())):
                self._embed_crops(crops)
        except (RcodError, RuntimeError) as error:  # torch raises the latter if memory runs out
            self._error = str(error)
            self._submit_fit()

    def _list_missing(self) -> list[Sample]:
        """Alternate labelled and unlabelled samples, so that suggestions start early."""
        samples = filter(None, chain.from_iterable(zip_longest(*self._get_working_set())))
        return [
            sample
            for sample in samples
            if sample not in self._embeddings and sample not in self._unreadable
        ]

    def _embed_crops(self, crops: Mapping[Sample, Crop]) -> None:
        embeddings, unreadable, fit_time = self._embeddings, self._unreadable, time.monotonic()
        self._progress = 0, len(crops)
        with closing(self._embedder.embed_crops(list(crops.values()))) as results:
            for count, (sample, result) in enumerate(zip(crops, results, strict=True), 1):
                if self._is_closed:
                    return
                if isinstance(result, SkippedFile):
                    unreadable.add(sample)
                    self.skipped[result] = None
                else:
                    embeddings[sample] = result
                self._progress, self._is_outdated = (count, len(crops)), True
                if time.monotonic() - fit_time > _REFIT_INTERVAL_SECONDS:
                    fit_time = time.monotonic()
                    self._submit_fit()
        self._submit_fit()
