"""What is left to do in each view. An update costs O(1), whatever the dataset's size."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice

from rcod_data.dataset.annotations import NEEDS_CLASS, ResolvedAnnotations
from rcod_data.review.browser.schema import Progress
from rcod_data.review.crops import BoxId


class ImageQueue:
    """The images whose boxes are to be confirmed, in order of decreasing risk.

    Attributes:
        confirmed_keys: The images that this session has acted on. The caller maintains it.
        deferred_keys: The images that are left for LabelMe.
    """

    def __init__(self, *, all_images: bool) -> None:
        """Create an empty queue. With `all_images`, images without a flag are queued too."""
        self._all_images = all_images
        self._ranks: dict[str, tuple[bool, float]] = {}
        self._order: list[str] | None = None  # a sorted superset of the pending keys
        self._pending: set[str] = set()
        self._completed: set[str] = set()
        self._skipped: dict[str, None] = {}
        self.confirmed_keys: set[str] = set()
        self.deferred_keys: set[str] = set()

    def update_image(self, key: str, annotations: ResolvedAnnotations | None) -> None:
        """Record the current `annotations` of an image, or None if it cannot be reviewed."""
        for keys in (self._pending, self._completed, self.deferred_keys):
            keys.discard(key)
        if annotations is None:
            return
        is_flagged = any(flag != NEEDS_CLASS for flag in annotations.flags)
        is_reviewed = annotations.boxes_confirmed or annotations.export_status == "excluded"
        if annotations.is_deferred:
            self.deferred_keys.add(key)
            self._completed.add(key)
        elif is_flagged or (self._all_images and key not in self.confirmed_keys):
            self._pending.add(key)
            rank = is_reviewed and not is_flagged, -annotations.risk
            if self._ranks.get(key) != rank:
                self._ranks[key], self._order = rank, None
        elif is_reviewed:
            self._completed.add(key)

    def skip_images(self, keys: Iterable[str]) -> None:
        """Move `keys` to the end of the queue."""
        for key in keys:
            self._skipped.pop(key, None)
            self._skipped[key] = None

    def list_next_images(self, count: int) -> list[str]:
        """Return the keys of the first `count` images."""
        if self._order is None:
            self._order = sorted(self._ranks, key=self._ranks.__getitem__)
        keys = filter(self._pending.__contains__, self._order)
        unskipped = (key for key in keys if key not in self._skipped)
        skipped = filter(self._pending.__contains__, self._skipped)
        return list(islice(chain(unskipped, skipped), count))

    def get_progress(self) -> Progress:
        """Return the numbers of reviewed and of queued images."""
        return Progress(len(self._completed), len(self._pending))


class BoxQueue:
    """The boxes that need a class, and those that have one.

    Attributes:
        unlabelled: The boxes without a class, in queue order, except skipped ones.
        labelled: The boxes of each class.
        confirmed_ids: The boxes that this session has labelled. The caller maintains it.
        rejected_labels: For each box, the classes that the user has ruled out.
    """

    def __init__(self, *, all_boxes: bool) -> None:
        """Create an empty queue. With `all_boxes`, labelled boxes are queued for confirmation."""
        self._all_boxes = all_boxes
        self._labels: dict[str, dict[BoxId, str | None]] = {}
        self._unconfirmed: defaultdict[str, dict[BoxId, None]] = defaultdict(dict)
        self._skipped: dict[BoxId, None] = {}
        self._completed: set[BoxId] = set()
        self.unlabelled: dict[BoxId, None] = {}
        self.labelled: defaultdict[str, dict[BoxId, None]] = defaultdict(dict)
        self.confirmed_ids: set[BoxId] = set()
        self.rejected_labels: dict[BoxId, set[str]] = {}

    def update_image(self, key: str, labels: dict[BoxId, str | None], *, is_queued: bool) -> None:
        """Record the class, or None, of each box of an image, which is shown if `is_queued`."""
        previous = self._labels.get(key, {})
        self._labels[key] = labels
        for box_id, label in previous.items():
            self._completed.discard(box_id)
            if box_id not in labels or labels[box_id] != label or box_id in self.confirmed_ids:
                self._skipped.pop(box_id, None)
                self._get_queue(label).pop(box_id, None)
                if label is not None:
                    del self.labelled[label][box_id]
        for box_id, label in labels.items():
            if label is not None:
                self.labelled[label][box_id] = None
            is_pending = label is None or (self._all_boxes and box_id not in self.confirmed_ids)
            if is_queued and not is_pending:
                self._completed.add(box_id)
            elif is_queued and box_id not in self._skipped:
                self._get_queue(label)[box_id] = None

    def _get_queue(self, label: str | None) -> dict[BoxId, None]:
        return self.unlabelled if label is None else self._unconfirmed[label]

    def skip_boxes(self, box_ids: Iterable[BoxId], rejected_label: str | None) -> None:
        """Rule out `rejected_label` for `box_ids`, or without one move them to the end."""
        for box_id in box_ids:
            label = self._labels.get(box_id.key, {}).get(box_id)
            if rejected_label is not None and label is None:
                self.rejected_labels.setdefault(box_id, set()).add(rejected_label)
            elif box_id in (queue := self._get_queue(label)):
                del queue[box_id]
                self._skipped[box_id] = None

    def requeue_skipped_boxes(self) -> bool:
        """Queue the skipped boxes again if nothing else is left, and return whether it did."""
        if not self._skipped or self.unlabelled or any(self._unconfirmed.values()):
            return False
        for box_id in self._skipped:
            self._get_queue(self._labels[box_id.key][box_id])[box_id] = None
        self._skipped.clear()
        return True

    def get_unconfirmed_group(self, count: int) -> tuple[str | None, list[BoxId]]:
        """Return the first class with boxes to confirm, and up to `count` of those boxes."""
        groups = ((label, ids) for label, ids in self._unconfirmed.items() if ids)
        label, box_ids = next(groups, (None, {}))
        return label, list(islice(box_ids, count))

    def get_progress(self) -> Progress:
        """Return the numbers of finished and of queued boxes."""
        unconfirmed_count = sum(map(len, self._unconfirmed.values()))
        remaining = len(self.unlabelled) + unconfirmed_count + len(self._skipped)
        return Progress(len(self._completed), remaining)
