"""Candidate pairs of images, from nearest neighbours among signatures and descriptors.

All vectors hold small integers. Their float32 dot products are therefore exact, so the result
does not depend on the BLAS library or its number of threads.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rcod_data.duplicates.keypoints import (
    DESCRIPTOR_NORM,
    MAX_KEYPOINTS,
    MIRROR_SIGNS,
    FloatArray,
    Keypoints,
)
from rcod_data.duplicates.similarity import SIGNATURE_NORM
from rcod_data.parallel import map_threads

IndexArray = NDArray[np.intp]

_MIN_SIGNATURE_SIMILARITY = 0.6  # unrelated signatures have a cosine of 0 ± 0.13
_SIGNATURE_CANDIDATES = 4
_MAX_SCORES = 4_000_000  # elements of a score matrix

_MAX_LEAF_SIZE = 1000
_MAX_BRANCHING = 96
_SAMPLES_PER_CENTROID = 24
_KMEANS_ITERATIONS = 3
_BATCH_SIZE = 4096
_MIN_DESCRIPTOR_SIMILARITY = 0.72
_ROTATION_BINS = 9
_MIN_VOTES = 3


def find_similar_signatures(
    signatures: NDArray[np.int8], queries: IndexArray, groups: IndexArray
) -> Iterator[tuple[int, list[int]]]:
    """Yield each query that has similar signatures in other groups, with the nearest of those.

    Args:
        signatures: The (N, D) signatures of all images.
        queries: The indices of the images to search for.
        groups: The (N,) group label of each image.
    """
    vectors, threshold = (
        signatures.astype(np.float32),
        _MIN_SIGNATURE_SIMILARITY * SIGNATURE_NORM**2,
    )
    batch_size = max(1, _MAX_SCORES // len(vectors))
    for start in range(0, len(queries), batch_size):
        batch = queries[start : start + batch_size]
        scores = vectors[batch] @ vectors.T
        scores[groups[batch, None] == groups] = 0
        for row in np.flatnonzero(scores.max(axis=1) > threshold):
            similar = np.flatnonzero(scores[row] > threshold)
            order = np.argsort(-scores[row, similar], kind="stable")[:_SIGNATURE_CANDIDATES]
            yield int(batch[row]), similar[order].tolist()


class KeypointIndex:
    """The keypoints of many images, and the matches that searches have found among them."""

    def __init__(self, keypoints: Sequence[Keypoints]) -> None:
        counts = [len(item.positions) for item in keypoints]
        self._image_indices = np.repeat(np.arange(len(keypoints), dtype=np.int32), counts)
        self._descriptors = np.concatenate([item.descriptors for item in keypoints])
        self._angles = np.angle(np.concatenate([item.axes for item in keypoints]))
        self._is_mirrored = np.zeros(len(self._descriptors), bool)
        # A vote encodes two images, their mirroring and rotation, and the keypoint that casts it.
        self._key_shape = len(keypoints), len(keypoints), 2, _ROTATION_BINS
        self._votes = np.empty(0, np.int64)  # sorted and distinct

    def find_candidates(
        self, groups: IndexArray, seed: int, jobs: int | None
    ) -> list[tuple[int, int, bool]]:
        """Search again, and return the pairs of images with consistent matches, the best first.

        Args:
            groups: The group label of each image. Images of one group are not matched.
            seed: Selects the clustering. Each one separates other neighbours, so repeated
                searches find more matches.
            jobs: The number of threads.

        Returns:
            The indices of two images, and whether one is mirrored relative to the other.
        """
        rng = np.random.default_rng(seed)
        self._canonicalize_descriptors(rng)
        labels = groups.astype(np.int32)[self._image_indices]
        leaves = _partition_vectors(self._descriptors, np.arange(len(labels)), rng)
        new_votes = map_threads(
            lambda leaf: self._match_leaf(leaf, labels[leaf]),
            [leaf for leaf in leaves if len(leaf) > 1],
            jobs,
            f"Matching keypoints, pass {seed + 1}",
        )
        votes = np.concatenate([self._votes, *new_votes])
        votes.sort()
        self._votes = votes[np.diff(votes, prepend=-1) > 0]
        return self._rank_candidates()

    def _canonicalize_descriptors(self, rng: np.random.Generator) -> None:
        """Mirror half of the descriptors, so that a descriptor and its mirror image coincide."""
        direction = (rng.choice((-1, 1), len(MIRROR_SIGNS)) * (MIRROR_SIGNS < 0)).astype(np.float32)
        for start in range(0, len(self._descriptors), _BATCH_SIZE):
            batch = np.s_[start : start + _BATCH_SIZE]
            must_mirror = self._descriptors[batch].astype(np.float32) @ direction < 0
            self._descriptors[batch][must_mirror] *= MIRROR_SIGNS
            self._is_mirrored[batch] ^= must_mirror

    def _match_leaf(self, indices: IndexArray, labels: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return a vote for the match of each descriptor with its nearest of another label."""
        vectors = self._descriptors[indices].astype(np.float32)
        scores = vectors @ vectors.T.copy()  # the copy avoids NumPy's slower symmetric product
        np.putmask(scores, labels[:, None] == labels, 0)
        nearest = scores.argmax(axis=1)
        similarities = scores[np.arange(len(indices)), nearest] / DESCRIPTOR_NORM**2
        pairs = np.stack([indices, indices[nearest]])[:, similarities > _MIN_DESCRIPTOR_SIMILARITY]
        first, second = pairs.min(axis=0), pairs.max(axis=0)
        mirrored = self._is_mirrored[first] ^ self._is_mirrored[second]
        turns = (self._angles[second] - self._angles[first] * (1 - 2 * mirrored)) / (2 * np.pi)
        bins = np.round(turns * _ROTATION_BINS).astype(int) % _ROTATION_BINS
        coordinates = self._image_indices[first], self._image_indices[second], mirrored, bins
        keys = np.ravel_multi_index(coordinates, self._key_shape)
        return np.asarray(keys * MAX_KEYPOINTS + first % MAX_KEYPOINTS, np.int64)

    def _rank_candidates(self) -> list[tuple[int, int, bool]]:
        keys, offset = self._votes // MAX_KEYPOINTS, _MIN_VOTES - 1
        keys, counts = np.unique(keys[offset:][keys[offset:] == keys[:-offset]], return_counts=True)
        coordinates = np.unravel_index(keys[np.argsort(-counts, kind="stable")], self._key_shape)
        return [(row[0], row[1], bool(row[2])) for row in np.stack(coordinates, axis=1).tolist()]


def _partition_vectors(
    vectors: NDArray[np.int8], indices: IndexArray, rng: np.random.Generator
) -> Iterator[IndexArray]:
    """Yield `indices` in clusters of at most `_MAX_LEAF_SIZE`, by hierarchical k-means."""
    if len(indices) <= _MAX_LEAF_SIZE:
        yield indices
        return
    cluster_count = min(2 * len(indices) // _MAX_LEAF_SIZE + 1, _MAX_BRANCHING)
    sample = vectors[rng.choice(indices, cluster_count * _SAMPLES_PER_CENTROID)]
    centroids = _fit_centroids(sample.astype(np.float32), cluster_count)
    labels = np.empty(len(indices), np.uint8)
    for start in range(0, len(indices), _BATCH_SIZE):
        batch = np.s_[start : start + _BATCH_SIZE]
        labels[batch] = (vectors[indices[batch]].astype(np.float32) @ centroids.T).argmax(axis=1)
    sizes = np.bincount(labels)
    if sizes.max() > 0.9 * len(indices):  # the vectors are almost equal, so any partition will do
        yield from np.array_split(rng.permutation(indices), len(indices) // _MAX_LEAF_SIZE + 1)
        return
    for cluster in np.split(indices[np.argsort(labels, kind="stable")], np.cumsum(sizes)[:-1]):
        yield from _partition_vectors(vectors, cluster, rng)


def _fit_centroids(sample: FloatArray, count: int) -> FloatArray:
    """Return `count` integer-valued centroids of `sample`, by spherical k-means."""
    centroids = sample[:count]
    for _ in range(_KMEANS_ITERATIONS):
        is_member = (sample @ centroids.T).argmax(axis=1) == np.arange(count)[:, None]
        sums = (is_member.astype(np.float32) @ sample).astype(np.float64)
        norms = np.linalg.norm(sums, axis=1, keepdims=True) + 1
        centroids = np.round(sums * (DESCRIPTOR_NORM / norms)).astype(np.float32)
    return centroids
