"""Accuracy of class suggestions on held-out COD10K images, beside the nearest neighbour.

The first run embeds 2,400 boxes for both methods, which takes about 25 minutes of one core.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rcod_data.dataset.annotations import resolve_annotations
from rcod_data.dataset.storage import read_state
from rcod_data.errors import SkippedFile
from rcod_data.io.images import IMAGENET_MEAN, IMAGENET_STD
from rcod_data.review.classifier import Sample, predict_classes
from rcod_data.review.crops import BoxId, Crop, load_region, pad_box
from rcod_data.review.embeddings import MODEL, Embedder, Embedding
from rcod_data.review.suggestions import create_crop, get_box_classes
from unlabelled_cod10k import build_unlabelled_dataset, get_original_stems, get_true_classes

HELD_OUT_FRACTION = 0.3
SEED_COUNT = 10
COLUMNS = "majority class", "nearest neighbour", "rcod", "top 3", "confident half", "ECE"


def embed_class_tokens(crops: Sequence[Crop], cache_path: Path) -> NDArray[np.float32]:
    """Return the baseline's unit vectors: the class token of each unmasked 224-pixel crop."""
    if not cache_path.exists():
        import torch
        from transformers import AutoModel

        model, tokens = AutoModel.from_pretrained(MODEL).eval(), []
        for batch in batched(crops, 16, strict=False):
            images = []
            for crop in batch:
                padding = 0.05 * crop.box.width, 0.05 * crop.box.height
                region = pad_box(crop.box, padding, crop.image_size)
                images.append(load_region(crop.image_path, crop.image_size, region, (224, 224)))
            pixels = (np.array(images) / 255 - IMAGENET_MEAN) / IMAGENET_STD
            with torch.inference_mode():
                tokens.append(model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output)
        np.save(cache_path, torch.nn.functional.normalize(torch.cat(tokens)).numpy())
    return np.asarray(np.load(cache_path), np.float32)


def compute_scores(
    embeddings: dict[Sample, Embedding],
    class_tokens: dict[BoxId, NDArray[np.float32]],
    examples: list[BoxId],
    queries: list[BoxId],
) -> list[float]:
    """Return the value of each of `COLUMNS` for `queries`, learning from `examples`."""
    classes = get_true_classes()
    expected = np.array([classes[box_id.key] for box_id in queries])
    labels = [classes[box_id.key] for box_id in examples]
    query_tokens, example_tokens = (
        np.array([class_tokens[box_id] for box_id in box_ids]) for box_ids in (queries, examples)
    )
    nearest_labels = np.array(labels)[(query_tokens @ example_tokens.T).argmax(axis=1)]
    prediction = predict_classes(embeddings, dict(zip(examples, labels, strict=True)), queries)
    ranking = np.array(prediction.class_names)[np.argsort(-prediction.probabilities)]
    is_correct, confidences = ranking[:, 0] == expected, prediction.probabilities.max(axis=1)
    calibration_errors = np.bincount((confidences * 10).astype(int), confidences - is_correct)
    return [
        np.mean(expected == Counter(labels).most_common(1)[0][0]),
        np.mean(nearest_labels == expected),
        is_correct.mean(),
        (ranking[:, :3] == expected[:, None]).any(axis=1).mean(),
        is_correct[confidences >= np.median(confidences)].mean(),
        np.abs(calibration_errors).sum() / len(queries),
    ]


def main() -> None:
    dataset = build_unlabelled_dataset()
    state, stems, classes = read_state(dataset), get_original_stems(), get_true_classes()
    resolved = resolve_annotations(state)
    keys = sorted((key for key in stems if classes[key] != "Other"), key=stems.__getitem__)
    box_ids = [box_id for key in keys for box_id in get_box_classes(state, key, resolved[key])]
    crops = [create_crop(state, box_id) for box_id in box_ids]
    embeddings: dict[Sample, Embedding] = {}
    for box_id, result in zip(box_ids, Embedder(dataset).embed_crops(crops, "rcod"), strict=True):
        assert not isinstance(result, SkippedFile), result
        embeddings[box_id] = result
    tokens = embed_class_tokens(crops, dataset.with_name("class-tokens.npy"))
    class_tokens = dict(zip(box_ids, tokens, strict=True))

    shuffled_keys = np.random.default_rng(0).permutation(keys).tolist()
    held_out_keys = set(shuffled_keys[: round(HELD_OUT_FRACTION * len(keys))])
    training_keys = shuffled_keys[len(held_out_keys) :]
    queries = [box_id for box_id in box_ids if box_id.key in held_out_keys]
    print(f"{len(queries)} boxes of {len(held_out_keys)} held-out images")
    print("labelled images", *COLUMNS, sep="  ")
    for count in (50, 300, len(training_keys)):
        scores = []
        for seed in range(SEED_COUNT if count < len(training_keys) else 1):
            labelled_keys = set(np.random.default_rng(seed).permutation(training_keys)[:count])
            examples = [box_id for box_id in box_ids if box_id.key in labelled_keys]
            scores.append(compute_scores(embeddings, class_tokens, examples, queries))
        means = zip(np.mean(scores, axis=0), COLUMNS, strict=True)
        print(f"{count:15,}", *(f"{mean:{len(name)}.1%}" for mean, name in means), sep="  ")


if __name__ == "__main__":
    main()
