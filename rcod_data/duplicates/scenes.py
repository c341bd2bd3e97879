"""Grouping of identical files, near-duplicates and images of one scene."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rcod_data.duplicates.cache import read_cache_entry, write_cache_entry
from rcod_data.duplicates.exact import compute_content_digest, compute_file_digest
from rcod_data.duplicates.features import ImageFeatures, load_features
from rcod_data.duplicates.retrieval import IndexArray, KeypointIndex, find_similar_signatures
from rcod_data.duplicates.scene_verification import SceneEvidence, compare_scenes
from rcod_data.duplicates.similarity import is_near_duplicate
from rcod_data.errors import RcodError
from rcod_data.parallel import map_processes
from rcod_data.progress import track_progress

_Edges = list[tuple[int, int]]

_SEARCH_ROUNDS = 3
_COMPARISONS_PER_ROUND = 3  # per image, which keeps the cost linear


@dataclass(frozen=True, slots=True)
class SceneGraph:
    """The matches among images, which are identified by their content digests."""

    near_duplicate_groups: dict[str, int]  # a label that near-duplicates share
    scenes: dict[str, int]  # a label that all images of a scene share, near-duplicates included
    matches: list[tuple[str, str]]  # verified pairs, which form a spanning tree of each scene


def group_scenes(
    paths: Mapping[str, str], *, cache_directory: Path | None = None, jobs: int | None = None
) -> list[list[str]]:
    """Group the images that are identical, near-duplicates or of one scene.

    The groups depend only on the content of the files. An image that cannot be decoded is grouped
    with identical files only.

    Args:
        paths: The image file of each key.
        cache_directory: Where to cache features by file content, if set. It need not be writable.
        jobs: The number of worker processes, by default one per core.

    Returns:
        Every key in exactly one group, in the order of `paths`.
    """
    load = partial(_load_features_or_digest, cache_directory=cache_directory)
    results = list(map_processes(load, list(paths.values()), jobs, "Extracting features"))
    features = [result for result in results if isinstance(result, ImageFeatures)]
    graph = match_scenes(features, cache_directory=cache_directory, jobs=jobs)
    groups = defaultdict(list)
    for key, result in zip(paths, results, strict=True):
        groups[result if isinstance(result, str) else graph.scenes[result.digest]].append(key)
    return list(groups.values())


def match_scenes(
    features: Iterable[ImageFeatures],
    *,
    cache_directory: Path | None = None,
    jobs: int | None = None,
) -> SceneGraph:
    """Return the near-duplicates and scenes among `features`, whose order has no effect.

    `cache_directory` and `jobs` are as in `group_scenes`.
    """
    features_by_digest = {item.digest: item for item in features}
    digests = sorted(features_by_digest)
    if len(digests) < 2:
        return SceneGraph(dict.fromkeys(digests, 0), dict.fromkeys(digests, 0), [])
    key = f"matches-{compute_content_digest(''.join(digests).encode())}"
    edges = read_cache_entry(cache_directory, key, tuple[_Edges, _Edges])
    if edges is None:
        images = [features_by_digest[digest] for digest in digests]
        near_duplicate_edges = _match_near_duplicates(images)
        edges = near_duplicate_edges, _match_keypoints(images, near_duplicate_edges, jobs)
        write_cache_entry(cache_directory, key, edges)
    forest, labels = _Forest(len(digests)), []
    for stage_edges in edges:
        forest.add_edges(stage_edges)
        labels.append(dict(zip(digests, forest.get_labels().tolist(), strict=True)))
    matches = [(digests[first], digests[second]) for first, second in forest.edges]
    return SceneGraph(labels[0], labels[1], matches)


class _Forest:
    """A spanning forest of `size` nodes, as a union-find structure."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))
        self.edges: _Edges = []

    def is_connected(self, first: int, second: int) -> bool:
        return self._find_root(first) == self._find_root(second)

    def add_edges(self, edges: Iterable[tuple[int, int]]) -> None:
        for first, second in edges:
            if not self.is_connected(first, second):
                self._parents[self._find_root(first)] = self._find_root(second)
                self.edges.append((first, second))

    def get_labels(self) -> IndexArray:
        return np.array([self._find_root(node) for node in range(len(self._parents))], np.intp)

    def _find_root(self, node: int) -> int:
        parents = self._parents
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node


def _load_features_or_digest(path: str, cache_directory: Path | None) -> ImageFeatures | str:
    """Return the features of `path`, else its content digest, else `path` itself."""
    with suppress(RcodError):
        return load_features(path, cache_directory)
    with suppress(OSError):
        return compute_file_digest(path)
    return path


def _match_near_duplicates(images: list[ImageFeatures]) -> _Edges:
    """Return a spanning forest of the near-duplicates, by Borůvka's algorithm."""
    forest, compared = _Forest(len(images)), set()
    signatures = np.stack([image.signature for image in images])
    queries = list(range(len(images)))
    while queries:
        results = list(find_similar_signatures(signatures, np.array(queries), forest.get_labels()))
        queries = []
        for index, candidates in track_progress(results, len(results), "Comparing images"):
            for other in candidates:
                pair = min(index, other), max(index, other)
                if pair not in compared and not forest.is_connected(*pair):
                    compared.add(pair)
                    first, second = images[index], images[other]
                    short_edge = min(*first.size, *second.size)
                    if is_near_duplicate(first.thumbnail, second.thumbnail, short_edge):
                        forest.add_edges([pair])
                if forest.is_connected(*pair):
                    queries.append(index)  # it may have further near-duplicates
                    break
    return forest.edges


def _match_keypoints(images: list[ImageFeatures], known_edges: _Edges, jobs: int | None) -> _Edges:
    """Return `known_edges`, and further pairs of `images` that show one scene."""
    index, forest = KeypointIndex([image.keypoints for image in images]), _Forest(len(images))
    forest.add_edges(known_edges)
    evidence: dict[tuple[int, int, bool], SceneEvidence] = {}
    for seed in range(_SEARCH_ROUNDS):
        comparison_counts: Counter[int] = Counter()
        candidates = index.find_candidates(forest.get_labels(), seed, jobs)
        for candidate in track_progress(candidates, len(candidates), "Comparing scenes"):
            first, second, mirrored = candidate
            if (
                candidate in evidence
                or min(comparison_counts[first], comparison_counts[second])
                >= _COMPARISONS_PER_ROUND
                or forest.is_connected(first, second)
            ):
                continue
            comparison_counts.update((first, second))
            evidence[candidate] = compare_scenes(images[first], images[second], mirrored=mirrored)
            if evidence[candidate] is SceneEvidence.STRONG:
                forest.add_edges([(first, second)])
    pairs = defaultdict(list)
    for (first, second, _), result in evidence.items():
        pairs[result].append((first, second))
    # A large overlay can give weak evidence by chance, which would chain unrelated images.
    overlaid = {image_index for pair in pairs[SceneEvidence.OVERLAY] for image_index in pair}
    return forest.edges + [pair for pair in pairs[SceneEvidence.WEAK] if overlaid.isdisjoint(pair)]
