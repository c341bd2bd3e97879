"""The baseline of the scene search: RootSIFT, one FLANN index and RANSAC, in plain OpenCV."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]


def extract_root_sift(path: str) -> tuple[FloatArray, FloatArray]:
    """Return 250 keypoints at 320 pixels, in units of sqrt(area), and their descriptors."""
    image = np.asarray(cv2.imread(path, cv2.IMREAD_GRAYSCALE))
    scale = 320 / max(image.shape)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.SIFT.create(250).detectAndCompute(image, None)
    if not keypoints:
        return np.empty((0, 2), np.float32), np.empty((0, 128), np.float32)
    points = np.array([keypoint.pt for keypoint in keypoints]) / image.size**0.5
    root_descriptors = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))
    return points.astype(np.float32), root_descriptors.astype(np.float32)


def label_scenes_with_sift(paths: Sequence[str]) -> list[int]:
    """Return a scene label for each of `paths`. A match has 10 inliers over 4% of the image."""
    with ThreadPoolExecutor() as pool:
        features = list(pool.map(extract_root_sift, paths))
    image_indices = np.repeat(np.arange(len(paths)), [len(points) for points, _ in features])
    points, descriptors = (np.vstack(arrays) for arrays in zip(*features, strict=True))
    index = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 4})
    result = index.knnSearch(descriptors, 4, params={"checks": 32})
    neighbours, distances = np.asarray(result[0], int), result[1]
    matches = defaultdict(set)
    is_match = (image_indices[neighbours] != image_indices[:, None]) & (distances < 0.15)
    for row, column in np.argwhere(is_match):
        first, second = sorted((row, neighbours[row, column]))
        matches[image_indices[first], image_indices[second]].add((first, second))
    labels = np.arange(len(paths))
    for (first, second), pairs in matches.items():
        if len(pairs) >= 10 and is_consistent(points[np.array(sorted(pairs)).T]):
            labels[labels == labels[first]] = labels[second]
    return list(labels)


def is_consistent(points: FloatArray) -> bool:
    """Return whether enough of the (2, N, 2) matched `points` fit one similarity transform."""
    _, mask = cv2.estimateAffinePartial2D(points[0], points[1], ransacReprojThreshold=0.015)
    inliers = points[:, mask.ravel() > 0]
    return inliers.shape[1] >= 10 and all(
        cv2.contourArea(cv2.convexHull(np.ascontiguousarray(xy))) >= 0.04 for xy in inliers
    )


if __name__ == "__main__":
    label_scenes_with_sift([str(path) for path in sorted(Path(sys.argv[1]).rglob("*.jpg"))])
