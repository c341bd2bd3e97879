"""The category table that all splits of a dataset share."""

import difflib
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from pathlib import Path

from msgspec import Struct, field

from rcod_data.errors import RcodError
from rcod_data.names import normalize_name, normalize_whitespace
from rcod_data.records import UNLABELLED
from rcod_data.sources.benchmarks import Benchmark
from rcod_data.sources.class_lists import read_class_list


def resolve_class_list(benchmark: Benchmark | None, requested: str | Path | None) -> list[str]:
    """Return the class names that apply to a dataset, or none if it has no fixed list.

    Args:
        benchmark: The dataset's benchmark. COD10K always has its own list.
        requested: The value of `--classes`.

    Raises:
        RcodError: If `requested` is invalid, or differs from the list of COD10K.
    """
    names = [] if requested is None else read_class_list(requested).names
    return apply_benchmark_classes(benchmark, names)


def apply_benchmark_classes(benchmark: Benchmark | None, names: list[str]) -> list[str]:
    """Return the list of COD10K if that is `benchmark`, and otherwise `names`.

    Raises:
        RcodError: If `names` is another list than that of COD10K.
    """
    if benchmark != "cod10k":
        return names
    cod10k_names = read_class_list("cod10k").names
    if names not in ([], cod10k_names):
        raise RcodError("COD10K file names determine its 68 classes. Remove --classes.")
    return cod10k_names


class CategoryTable(Struct, dict=True):
    """Class names and their category ids. An assigned id never changes."""

    ids: dict[str, int] = field(default_factory=lambda: {UNLABELLED: 1})
    fixed: list[str] | None = None  # if set, the only valid class names

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self.fixed or self.ids}

    @property
    def categories(self) -> dict[str, int]:
        """The id of each valid class, in ascending order."""
        names = sorted(self.fixed or self.ids, key=self.ids.__getitem__)
        return {name: self.ids[name] for name in names}

    def find(self, label: str) -> str | None:
        """Return the class that equals `label` apart from letter case and whitespace, if any."""
        return self._spellings.get(normalize_name(normalize_whitespace(label)))

    def resolve(self, label: str, location: str) -> str:
        """Return the spelling to store for a `label` that a user wrote at `location`.

        Raises:
            RcodError: If the table has a fixed list that does not contain `label`.
        """
        if normalize_name(label) in (UNLABELLED, ""):
            return UNLABELLED
        # "sea_horse" is how a directory or a script spells "sea horse".
        if name := self.find(label) or (self.fixed and self.find(label.replace("_", " "))):
            return name
        if self.fixed is None:
            return normalize_whitespace(label)
        (nearest,) = difflib.get_close_matches(normalize_name(label), self._spellings, 1, 0)
        raise RcodError(
            f"{location}: {label!r} is not in the class list. "
            f"The nearest class is {self._spellings[nearest]!r}. Correct the label."
        )

    def add(self, labels: Iterable[str]) -> None:
        """Give each new one of `labels` the next id, unless the table has a fixed list."""
        for label in labels:
            if self.fixed is None and label != UNLABELLED and not self.find(label):
                self.ids[label] = max(self.ids.values(), default=0) + 1
                self._spellings[normalize_name(label)] = label

    def set_classes(self, names: list[str], *, fixed: bool) -> None:
        """Add the classes `names`, and remove `UNLABELLED` so that every box needs a class.

        Args:
            names: The classes. New ones get the lowest unused ids, in this order.
            fixed: Whether `names` become the only valid classes, and determine their spelling.
        """
        self.ids.pop(UNLABELLED, None)
        spellings = {normalize_name(name): name for name in names} if fixed else {}
        self.ids = {
            spellings.get(normalize_name(name), name): category_id
            for name, category_id in self.ids.items()
        }
        known_names, used_ids = set(map(normalize_name, self.ids)), set(self.ids.values())
        unused_ids = (number for number in count(1) if number not in used_ids)
        self.ids |= {
            name: next(unused_ids) for name in names if normalize_name(name) not in known_names
        }
        self.fixed = names if fixed else None
        self.__dict__.pop("_spellings", None)
