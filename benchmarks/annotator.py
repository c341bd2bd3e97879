"""Inputs per box of a simulated annotator who labels all of COD10K through the page's API.

The annotator starts with no label, knows the true classes and sees only what a page shows. Every
key press and click counts, cursor movement included. The first run computes the embeddings, which
takes about 15 minutes of one core.
"""

import json
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from review_server import call_api, run_server, wait_for_suggestions
from unlabelled_cod10k import build_unlabelled_dataset, get_true_classes

COLUMN_COUNT, ROW_COUNT = 8, 4  # the grid in a 1320×1000 window
LABELME_INPUTS_PER_BOX = "8 to 10"
MAX_PICKER_OPTIONS = 8


@dataclass
class Plan:
    """How one page is finished, with the keyboard alone or with a mouse as well."""

    keys: list[str] = field(default_factory=list)
    mouse_input_count: int = 0
    requests: list[tuple[str, object]] = field(default_factory=list)


def find_cursor_keys(start: int | None, target: int, tile_count: int) -> list[str]:
    """Return the fewest arrow keys that move the cursor, which is hidden at None, to `target`."""
    paths: dict[int | None, list[str]] = {start: []}
    queue = deque([start])
    while target not in paths:
        index = queue.popleft()
        moves = {"ArrowRight": 0, "ArrowLeft": tile_count - 1}
        if index is not None:
            moves = {
                "ArrowRight": (index + 1) % tile_count,
                "ArrowLeft": (index - 1) % tile_count,
                "ArrowDown": min(index + COLUMN_COUNT, tile_count - 1),
                "ArrowUp": index - COLUMN_COUNT,
            }
        for key, next_index in moves.items():
            if next_index >= 0 and next_index not in paths:
                paths[next_index] = [*paths[index], key]
                queue.append(next_index)
    return paths[target]


def find_typing_keys(label: str, ranking: Sequence[str], class_names: Sequence[str]) -> list[str]:
    """Return the fewest letters, arrow keys and Enter that choose `label` in the class picker."""
    names, candidates = list(dict.fromkeys([*ranking, *class_names])), []
    for length in range(1, len(label) + 1):
        text = label[:length].lower()
        options = [name for name in names if name.lower().startswith(text)]
        options.sort(key=lambda name: name.lower() != text)
        if (index := options.index(label)) < MAX_PICKER_OPTIONS:
            candidates.append([*text, *["ArrowDown"] * index, "Enter"])
    return min(candidates, key=len)


def plan_page(page: Any, classes: Mapping[str, str]) -> Plan:
    """Return the shorter plan: for the class that `page` proposes, or for its most frequent one."""
    assert page["is_grouped"], "the embeddings are not ready"
    labels = [classes[item["key"]] for item in page["items"]]
    page_labels = filter(None, (page["label"], Counter(labels).most_common(1)[0][0]))
    plans = [plan_page_for_class(page, labels, page_label) for page_label in page_labels]
    return min(plans, key=lambda plan: len(plan.keys))


def plan_page_for_class(page: Any, labels: Sequence[str], page_label: str) -> Plan:
    """Correct each outlier, or deselect it if `page` proposes no class. Then label the others."""
    items, class_names = page["items"], page["status"]["class_names"]

    def find_class_keys(label: str, suggestions: Any) -> list[str]:
        ranking = [suggestion["label"] for suggestion in suggestions]
        if label in ranking[:3]:
            return [str(ranking.index(label) + 1)]
        return find_typing_keys(label, ranking, class_names)

    plan, cursor, selected, deselected = Plan(), None, [], []
    for index, (item, label) in enumerate(zip(items, labels, strict=True)):
        reference = {name: item[name] for name in ("key", "version", "box")}
        if label == page_label:
            selected.append(reference)
            continue
        keys = find_class_keys(label, item["suggestions"]) if page["label"] else [" "]
        plan.keys += find_cursor_keys(cursor, index, len(items)) + keys
        cursor = min(index + 1, len(items) - 1)
        # One click selects a suggestion or deselects a tile. Typing needs a click before it.
        plan.mouse_input_count += 1 if len(keys) == 1 else 1 + len(keys)
        if page["label"]:
            plan.requests.append(("classes", {"items": [reference], "label": label}))
        else:
            deselected.append(reference)
    keys = ["Enter"]
    if page_label != page["label"]:
        keys = find_class_keys(page_label, page["suggestions"])
        plan.keys += ["Escape"] if page["label"] and cursor is not None else []
    plan.keys += keys
    plan.mouse_input_count += len(keys)
    if selected:
        plan.requests.append(("classes", {"items": selected, "label": page_label}))
    if deselected:
        plan.requests.append(("classes/skip", {"items": deselected, "rejected_label": page_label}))
    return plan


def count_correct_boxes(dataset: Path, classes: Mapping[str, str]) -> int:
    """Return the number of boxes in the COCO files of `dataset` that have their true class."""
    count = 0
    for path in (dataset / "train.json", dataset / "test.json"):
        coco = json.loads(path.read_bytes())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        keys = {image["id"]: Path(image["file_name"]).stem for image in coco["images"]}
        for annotation in coco["annotations"]:
            count += names[annotation["category_id"]] == classes[keys[annotation["image_id"]]]
    return count


def main() -> None:
    template, classes, plans = build_unlabelled_dataset(), get_true_classes(), []
    with tempfile.TemporaryDirectory() as directory:
        dataset = shutil.copytree(template, Path(directory, "dataset"))
        with run_server(dataset) as url:
            wait_for_suggestions(url)
            shutil.copytree(dataset / ".cache", template / ".cache", dirs_exist_ok=True)
            box_count = call_api(url, "status")["classes"]["remaining"]
            while (page := call_api(url, f"classes?limit={COLUMN_COUNT * ROW_COUNT}"))["items"]:
                wait_for_suggestions(url)  # a refit ends while a person looks at the page
                plans.append(plan_page(page, classes))
                for path, body in plans[-1].requests:
                    call_api(url, path, body)
        correct_count = count_correct_boxes(dataset, classes)
    print(f"{correct_count:,} of {box_count:,} boxes have their true class; {len(plans)} pages")
    class_names = sorted({*classes.values()})
    typing_count = sum(len(find_typing_keys(name, [], class_names)) for name in classes.values())
    inputs_per_box = {
        "LabelMe (estimated)": LABELME_INPUTS_PER_BOX,
        "rcod, typing each class": f"{typing_count / len(classes):.2f}",
        "rcod, keyboard": f"{sum(len(plan.keys) for plan in plans) / box_count:.2f}",
        "rcod, keyboard and mouse": f"{sum(p.mouse_input_count for p in plans) / box_count:.2f}",
    }
    for name, value in inputs_per_box.items():
        print(f"{name:26} {value:>7} inputs per box")


if __name__ == "__main__":
    main()
