"""A synthetic camouflage dataset with COD10K's layout and file names."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.io.files import write_file

ByteArray = NDArray[np.uint8]

WIDTH, HEIGHT = 480, 360
_CLASSES = {
    "Fish": "1-Aquatic-5-Fish",
    "StarFish": "1-Aquatic-18-StarFish",
    "Moth": "3-Flying-62-Moth",
}
_SCENE_KINDS = ("whole", "occluded", "whole", "noise", "apart", "whole", "touching", "occluded")
_BACKGROUND_COLORS = (
    (62, 112, 84),
    (92, 138, 164),
    (70, 92, 120),
    (120, 122, 88),
)  # blue, green, red


def write_demo_source(directory: str | Path, *, count: int = 32, seed: int = 0) -> Path:
    """Write `count` images with masks to `directory`, a quarter as the test split, and return it.

    The same `seed` gives the same files.
    """
    root = Path(directory)
    for index in range(count):
        rng = np.random.default_rng((seed, index))
        class_name = list(_CLASSES)[index % len(_CLASSES)]
        image, mask = _render_scene(class_name, _SCENE_KINDS[index % len(_SCENE_KINDS)], rng)
        split_directory = root / ("Test" if index >= count - count // 4 else "Train")
        stem = f"COD10K-CAM-{_CLASSES[class_name]}-{index + 1}"
        for path, pixels in (
            (split_directory / "Image" / f"{stem}.jpg", image),
            (split_directory / "GT_Object" / f"{stem}.png", mask),
        ):
            write_file(path, cv2.imencode(path.suffix, pixels)[1].tobytes(), durable=False)
    return root


def _render_scene(
    class_name: str, scene_kind: str, rng: np.random.Generator
) -> tuple[ByteArray, ByteArray]:
    background_color = np.array(
        _BACKGROUND_COLORS[rng.integers(len(_BACKGROUND_COLORS))], np.float32
    )
    image = _render_texture(background_color, 14, rng)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for animal_mask in _render_animals(class_name, scene_kind, rng):
        shadow = cv2.GaussianBlur(np.roll(animal_mask, (4, 3), (0, 1)), (0, 0), 3) / 255
        image *= 1 - 0.3 * shadow[..., None]
        image[animal_mask > 0] = _render_texture(background_color * 1.12, 5, rng)[animal_mask > 0]
        mask |= animal_mask
    if scene_kind == "occluded":
        occluders = _render_occluders(mask, rng)
        image[occluders > 0] = _render_texture(np.array((50, 120, 70), np.float32), 30, rng)[
            occluders > 0
        ]
        mask[occluders > 0] = 0
    elif scene_kind == "noise":
        mask[rng.integers(HEIGHT, size=3), rng.integers(WIDTH, size=3)] = 255
    return image.clip(0, 255).astype(np.uint8), mask


def _render_texture(
    color: NDArray[np.float32], feature_size: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    brightness = np.ones((HEIGHT, WIDTH), np.float32)
    for size, amplitude in ((feature_size * 4, 0.1), (feature_size, 0.14), (2, 0.05)):
        noise = rng.normal(size=(HEIGHT // size + 2, WIDTH // size + 2)).astype(np.float32)
        brightness += amplitude * cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return brightness[..., None] * color


def _render_animals(class_name: str, scene_kind: str, rng: np.random.Generator) -> list[ByteArray]:
    if scene_kind not in ("apart", "touching"):
        center = rng.uniform((160, 130), (320, 230))
        return [_render_animal(class_name, center, rng.uniform(75, 115), rng.uniform(-0.6, 0.6))]
    radius, center = rng.uniform(60, 75), rng.uniform((105, 100), (125, 260))
    first = _render_animal(class_name, center, radius, rng.uniform(-0.6, 0.6))
    angle, target = rng.uniform(-0.6, 0.6), np.array((385, 360 - center[1]))
    # Move the second animal towards the first until they overlap slightly.
    for fraction in np.linspace(1, 0, 50):
        second = _render_animal(class_name, center + fraction * (target - center), radius, angle)
        if scene_kind == "apart" or np.count_nonzero(first & second) > 40:
            break
    return [first, second]


def _render_animal(
    class_name: str, center: NDArray[np.float64], radius: float, angle: float
) -> ByteArray:
    theta = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    if class_name == "Fish":
        x = 1.15 * np.cos(theta)
        y = np.sin(theta) * (0.3 + 0.13 * np.sin(2.2 * x + 0.9))
    elif class_name == "StarFish":
        radii = 0.42 + 0.58 * np.abs(np.cos(2.5 * theta)) ** 3
        x, y = radii * np.cos(theta), radii * np.sin(theta)
    else:
        radii = 0.72 + 0.17 * np.sin(3 * theta)  # wings folded into a triangle
        x, y = 1.2 * radii * np.cos(theta), 0.95 * radii * np.sin(theta)
    rotation = np.array(((np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))))
    outline = (np.column_stack((x, y)) @ rotation * radius + center).round().astype(np.int32)
    animal_mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.fillPoly(animal_mask, [outline], [255])
    return animal_mask


def _render_occluders(mask: ByteArray, rng: np.random.Generator) -> ByteArray:
    left, _, width, _ = cv2.boundingRect(mask)
    occluders = np.zeros_like(mask)
    slant = rng.uniform(-25, 25)
    for fraction in np.linspace(0.25, 0.75, rng.integers(2, 5)):
        x = left + fraction * width + rng.uniform(-5, 5)
        endpoints = (round(x + slant), 0), (round(x - slant + rng.uniform(-8, 8)), HEIGHT)
        cv2.line(occluders, *endpoints, [255], int(rng.integers(6, 12)))
    return occluders
