"""Matching of class names across datasets and models, and the `--class-map` file."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from rcod_data.errors import RcodError
from rcod_data.io.reading import read_json, read_text
from rcod_data.names import normalize_name, normalize_whitespace

type ClassMap = Mapping[str, str]
"""For each source class name, the target class name that it stands for."""

_WORD_SEPARATORS = re.compile(r"[\s_.\-\u200b\u2010-\u2015]+")
_DELIMITERS = "\t,;|=:"


def get_class_key(name: str) -> str:
    """Return the key that all spellings of `name` share: `SeaHorse`, `sea horse`, `sea_horse`."""
    return _WORD_SEPARATORS.sub("", normalize_name(name)) or name


def match_classes(
    source_names: Iterable[str], target_names: Iterable[str], class_map: ClassMap | None = None
) -> dict[str, str]:
    """Match class names regardless of case, spaces, punctuation between words and CamelCase.

    Args:
        source_names: The classes of a detector, or of another dataset.
        target_names: The classes of the dataset that they are translated to.
        class_map: Synonyms, which take precedence. Entries for absent classes have no effect.
            If no entry applies, the map is read in reverse, for otherwise unmatched classes.

    Returns:
        The target name of each source name that has one. If several target names differ only in
        spelling, a source name matches the one that it equals, or none.

    Raises:
        RcodError: If `class_map` is read in reverse, and gives a class two targets.
    """
    targets_by_key = defaultdict(list)
    for name in dict.fromkeys(target_names):
        targets_by_key[get_class_key(name)].append(name)
    synonyms = {get_class_key(source): target for source, target in (class_map or {}).items()}
    source_keys = {name: get_class_key(name) for name in source_names}

    def find_target(name: str) -> str | None:
        candidates = targets_by_key.get(get_class_key(name), [])
        return name if name in candidates else candidates[0] if len(candidates) == 1 else None

    synonym_matches = {
        name: target
        for name, key in source_keys.items()
        if key in synonyms and (target := find_target(synonyms[key])) is not None
    }
    matches = {name: target for name in source_keys if (target := find_target(name)) is not None}
    if class_map and not synonym_matches:
        unmatched_names = {key: name for name, key in source_keys.items() if name not in matches}
        for first, second in class_map.items():
            source, target = unmatched_names.get(get_class_key(second)), find_target(first)
            if source and target and synonym_matches.setdefault(source, target) != target:
                raise RcodError(
                    f"--class-map pairs {source!r} with both {synonym_matches[source]!r} and "
                    f"{target!r}, which are classes of this dataset. Keep one of these lines."
                )
    return matches | synonym_matches


def read_class_map(path: str | Path) -> dict[str, str]:
    """Read a class map: a JSON object, or text with a `source,target` pair on each line.

    The delimiter may also be a tab, `;`, `|`, `=`, `:` or `->`. Empty lines, `#` comments, a
    title above the pairs, a header row and rows with an empty cell have no effect.

    Raises:
        RcodError: If the file is unreadable or empty, a line is not a pair, or a source class has
            two targets.
    """
    path = Path(path)
    if path.suffix.lower() == ".json":
        pairs = list(read_json(path, dict[str, str], "a JSON object of class names").items())
    else:
        pairs = _parse_pairs(read_text(path), path)
    if not pairs:
        raise RcodError(f"{path}: has no pair of class names, such as the line: Human,person")
    targets: dict[str, str] = {}
    for source, target in pairs:
        previous = targets.setdefault(get_class_key(source), target)
        if get_class_key(previous) != get_class_key(target):
            raise RcodError(f"{path}: maps {source!r} to {previous!r} and {target!r}. Keep one.")
    return dict(pairs)


def _parse_pairs(text: str, path: Path) -> list[tuple[str, str]]:
    lines = {
        number: line.replace("->", "\t")
        for number, line in enumerate(text.splitlines(), 1)
        if not line.lstrip().startswith("#")
    }
    delimiter = max(_DELIMITERS, key=lambda mark: sum(mark in line for line in lines.values()))
    pairs: list[tuple[str, str]] = []
    for number, line in lines.items():
        cells = _split_line(line, delimiter)
        if len(cells) == 2:
            pairs.append((cells[0], cells[1]))
        elif len(cells) > 2 or (cells and pairs and delimiter not in line):
            raise RcodError(
                f"{path}: line {number} has {len(cells)} columns, expected 2: {line.strip()!r}. "
                "Write one pair a line, such as: Human,person"
            )
    return pairs


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the non-empty cells of one line."""
    cells = next(
        csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    )
    return [name for cell in cells if (name := normalize_whitespace(cell))]
