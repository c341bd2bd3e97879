"""The ways in which copies of an image differ, for tests and benchmarks of the duplicate search."""

import random
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageEnhance, ImageOps

OVERLAYS = ("signature", "logo", "caption", "headline", "tiled watermark", "large watermark")


def crop_randomly(image: Image.Image, area_fraction: float, seed: int = 0) -> Image.Image:
    """Return a crop of `image` with a random position and aspect ratio."""
    rng = random.Random(seed)
    width_fraction = rng.uniform(area_fraction, 1)
    width, height = image.width * width_fraction, image.height * area_fraction / width_fraction
    x, y = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    return image.crop((x, y, x + width, y + height))


def make_near_duplicate(image: Image.Image) -> Image.Image:
    """Return `image` downscaled, mirrored and brightened."""
    smaller = image.resize((image.width * 3 // 5, image.height * 3 // 5))
    return ImageEnhance.Brightness(ImageOps.mirror(smaller)).enhance(1.25)


def add_overlay(image: Image.Image, kind: str) -> Image.Image:
    """Return `image` with one of `OVERLAYS`, which is the same for all images of one size."""
    width, height = image.size
    layer = Image.new("RGBA", image.size)
    draw = ImageDraw.Draw(layer)

    def draw_text(x: float, y: float, text: str, size: float, alpha: int = 255) -> None:
        draw.text(
            (x * width, y * height),
            text,
            (255, 255, 255, alpha),
            anchor="mm",
            font_size=size * width,
            stroke_width=1,
            stroke_fill=(0, 0, 0, alpha),
        )

    if kind in ("signature", "logo"):
        draw_text(0.68, 0.93, "© Wildlife Photo 2019", 0.06)
    if kind == "logo":
        pattern = Image.frombytes("L", (12, 12), random.Random(0).randbytes(144))
        layer.paste(pattern.resize((width // 4, width // 4)), (6, 6))
    elif kind == "caption":
        draw.rectangle((0, 0.78 * height, width, height), "black")
        draw_text(
            0.5, 0.89, "Can you spot the hidden animal?\nNational Wildlife Archive 4471", 0.055
        )
    elif kind == "headline":
        draw_text(0.5, 0.09, "FIND THE ANIMAL", 0.11)
        draw_text(0.5, 0.91, "LEVEL: EXPERT", 0.11)
    elif kind == "tiled watermark":
        for index in range(15):
            draw_text(0.17 + index % 3 / 3, 0.1 + index // 3 / 5, "imagebank", 0.055, 190)
    elif kind == "large watermark":
        draw_text(0.5, 0.5, "STOCK\nPHOTO", 0.22, 170)
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


SCENE_TRANSFORMS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    "cropped to 60% of the area": lambda image, seed: crop_randomly(image, 0.6, seed),
    "cropped to 30% of the area": lambda image, seed: crop_randomly(image, 0.3, seed),
    "rotated by 5° to 45°": lambda image, seed: image.rotate(
        random.Random(seed).uniform(5, 45), Image.Resampling.BICUBIC, expand=bool(seed % 2)
    ),
    "cropped, downscaled, mirrored, brightened": lambda image, seed: make_near_duplicate(
        crop_randomly(image, 0.6, seed)
    ),
    "with an overlay": lambda image, seed: add_overlay(image, OVERLAYS[seed % len(OVERLAYS)]),
}
"""Each takes an image and a seed."""
