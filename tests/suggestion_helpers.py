"""A dataset whose classes are colors, and embeddings for it that need no model."""

import numpy as np
from PIL import Image

from helpers import make_mask, save_image
from rcod_data.review.embeddings import EMBEDDING_SIZE, Embedder

COLORS = {"red": (220, 20, 20), "dark green": (20, 160, 20), "blue": (20, 20, 220)}


def write_color_source(root, count):
    """Write `count` images of each color, named like `red-0`, with one object each."""
    for name, color in COLORS.items():
        for index in range(count):
            image = Image.new("RGB", (160, 120), "gray")
            image.paste(tuple(value + index for value in color), (40, 24, 104, 72))
            save_image(root / f"images/{name}-{index}.jpg", image, comment=str(index))
            save_image(root / f"masks/{name}-{index}.png", make_mask([40, 24, 64, 48]))
    return root


def use_color_embeddings(monkeypatch):
    """Replace the model by the object's mean color. Return the list of its batch sizes."""
    batch_sizes = []

    def embed_colors(self, batch):
        batch_sizes.append(len(batch))
        embeddings = np.zeros((len(batch), EMBEDDING_SIZE), np.float16)
        embeddings[:, :3] = [views[0].pixels.mean(axis=(0, 1)) for views in batch]
        return embeddings

    monkeypatch.setattr(Embedder, "_run_model", embed_colors)
    return batch_sizes
