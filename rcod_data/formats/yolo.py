"""The YOLO text format, with the `data.yaml` of Ultralytics."""

from collections.abc import Collection, Iterable, Sequence

import yaml

from rcod_data.boxes import Box


def encode_labels(boxes: Iterable[tuple[int, Box]], width: int, height: int) -> bytes:
    """Return a line for each (class index, box), normalized by the image's `width` and `height`."""
    lines = []
    for index, box in boxes:
        x, y = (box.x0 + box.x1) / 2 / width, (box.y0 + box.y1) / 2 / height
        lines.append(f"{index} {x:.8f} {y:.8f} {box.width / width:.8f} {box.height / height:.8f}\n")
    return "".join(lines).encode()


def encode_data_yaml(classes: Sequence[str], splits: Collection[str]) -> bytes:
    """Return the `data.yaml` for `classes` and `splits`.

    It has no `path` key, so its directories are relative to the file and the export can be moved.
    """
    directories = {name: f"images/{name}" for name in splits}
    data = {"train": None, "val": None, **directories, "nc": len(classes)}
    return yaml.safe_dump({**data, "names": dict(enumerate(classes))}, sort_keys=False).encode()
