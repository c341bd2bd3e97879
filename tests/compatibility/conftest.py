import shutil

import pytest

from helpers import PROJECT


@pytest.fixture
def released(tmp_path):
    """A copy of `fixtures/complete-v1` whose stored paths point into the copy."""
    root = shutil.copytree(PROJECT / "fixtures/complete-v1", tmp_path / "complete-v1")
    for path in (root / "dataset/rcod.json", *root.rglob("run.json")):
        path.write_text(path.read_text().replace('"/data/', f'"{root.as_posix()}/'))
    return root


@pytest.fixture
def imported_dataset(released):
    """The dataset without the review file that release 0.1.0 had not imported."""
    (path,) = (released / "dataset/review").rglob("*-Crab-20.json")
    path.unlink()
    return released / "dataset"
