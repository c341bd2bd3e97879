"""Class probabilities from embeddings, by kernel ridge regression."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rcod_data.review.crops import BoxId, Crop
from rcod_data.review.embeddings import EMBEDDING_SIZE, Embedding

MAX_EXAMPLES = 4096
"""A fit is cubic in the number of labelled boxes, so it uses at most this many."""

type Sample = BoxId | Crop
"""A box of the dataset under review, or of a reference dataset."""
type Matrix = NDArray[np.float32]

_CONTEXT_WEIGHT = 0.8
_RIDGE = 0.2
_BALANCE_EXPONENT = 0.25
_CONFIDENCE_EXPONENT = 3.5
_UNKNOWN_CLASS_SCORE = 0.22
_MIN_SCORE = 1e-3
_BLOCK_SIZE = 2048


class Prediction(NamedTuple):
    """The result for N unlabelled boxes."""

    box_ids: list[BoxId]
    class_names: list[str]
    probabilities: Matrix  # (N, classes); a row's remainder to 1 is for classes with no example
    features: Matrix  # (N, D) unit vectors, whose dot product is the similarity of two boxes


def select_examples(*sources: Mapping[str, Iterable[Sample]]) -> dict[Sample, str]:
    """Return the class of up to `MAX_EXAMPLES` samples, taken from each class in turn.

    Args:
        sources: The samples of each class. Earlier sources have priority.
    """
    class_names = sorted({name for source in sources for name in source})
    queue = deque(
        (name, chain(*(source.get(name, ()) for source in sources))) for name in class_names
    )
    labels: dict[Sample, str] = {}
    while queue and len(labels) < MAX_EXAMPLES:
        name, samples = queue.popleft()
        if (sample := next(samples, None)) is not None:
            labels[sample] = name
            queue.append((name, samples))
    return labels


def predict_classes(
    embeddings: Mapping[Sample, Embedding], labels: Mapping[Sample, str], box_ids: Iterable[BoxId]
) -> Prediction:
    """Fit one-against-all regression to the labelled samples, and apply it to `box_ids`.

    Args:
        embeddings: By sample. A sample that has none is ignored.
        labels: The class of each labelled sample. It may be empty.
        box_ids: The unlabelled boxes.
    """
    labels = {sample: label for sample, label in labels.items() if sample in embeddings}
    box_ids = [box_id for box_id in box_ids if box_id in embeddings]
    features = _compute_features(embeddings, [*labels, *box_ids])
    examples, queries = features[: len(labels)], features[len(labels) :]
    class_names = sorted(set(labels.values()))
    columns = {name: index for index, name in enumerate(class_names)}
    targets = np.zeros((len(labels), len(columns)), np.float32)
    targets[range(len(labels)), [columns[label] for label in labels.values()]] = 1
    targets /= targets.sum(axis=0) ** _BALANCE_EXPONENT  # or frequent classes absorb rare ones
    targets *= len(labels) / (targets.sum() or 1)  # so that the scores' scale is constant
    kernel = _compute_kernel(examples, examples)
    kernel[np.diag_indices_from(kernel)] += _RIDGE
    coefficients = np.linalg.solve(kernel, targets)
    probabilities = np.empty((len(queries), len(columns)), np.float32)
    for start in range(0, len(queries), _BLOCK_SIZE):
        rows = slice(start, start + _BLOCK_SIZE)
        scores = _compute_kernel(queries[rows], examples) @ coefficients
        odds = (scores.clip(_MIN_SCORE) / _UNKNOWN_CLASS_SCORE) ** _CONFIDENCE_EXPONENT
        probabilities[rows] = odds / (odds.sum(axis=1, keepdims=True) + 1)
    return Prediction(box_ids, class_names, probabilities, queries)


def _compute_features(embeddings: Mapping[Sample, Embedding], samples: Sequence[Sample]) -> Matrix:
    """Return centred unit vectors, each mixed with the others of its image.

    The objects in one image mostly share a class, which helps with the small and occluded ones.
    """
    vectors = [embeddings[sample] for sample in samples]
    features = np.array(vectors, np.float32).reshape(len(samples), EMBEDDING_SIZE)
    features -= features.sum(axis=0) / max(1, len(samples))
    _normalize_rows(features)
    rows_by_image = defaultdict(list)
    for row, sample in enumerate(samples):
        rows_by_image[sample.image_path if isinstance(sample, Crop) else sample.key].append(row)
    for rows in rows_by_image.values():
        if len(rows) > 1:
            others = features[rows].sum(axis=0) - features[rows]
            features[rows] += _CONTEXT_WEIGHT * others / (len(rows) - 1)
    _normalize_rows(features)
    return features


def _normalize_rows(matrix: Matrix) -> None:
    matrix /= np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None] + 1e-6


def _compute_kernel(features: Matrix, examples: Matrix) -> Matrix:
    """Return a Gaussian kernel of unit vectors, shifted so that unrelated boxes score 0."""
    kernel: Matrix = features @ examples.T
    np.exp(kernel, out=kernel)
    kernel -= 1
    kernel /= np.e
    return kernel
