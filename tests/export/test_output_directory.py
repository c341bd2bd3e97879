import pytest

from coco_factory import CocoSplitBuilder
from helpers import read_directory_tree, run_cli
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset


@pytest.fixture
def dataset(tmp_path):
    return CocoSplitBuilder(tmp_path / "dataset").add_many(5).write()


def test_rerun_replaces_the_export_and_keeps_a_trainers_files(dataset, tmp_path):
    export_dataset(dataset, tmp_path / "out", format="yolo")
    added = {"runs/best.pt": b"weights", "labels/train.cache": b"cache"}
    for name, data in added.items():
        (tmp_path / "out" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "out" / name).write_bytes(data)
    for name in ("out", "fresh"):
        export_dataset(dataset, tmp_path / name, format="voc")
    assert read_directory_tree(tmp_path / "out") == read_directory_tree(tmp_path / "fresh") | added


@pytest.mark.parametrize("name", ["glip_t.py", "data.yaml"])
def test_edited_or_unmanaged_file_is_not_overwritten(dataset, tmp_path, name):
    export_dataset(dataset, tmp_path / "out", format="mmdet")
    (tmp_path / "out" / name).write_text("mine")
    before = read_directory_tree(tmp_path / "out")
    with pytest.raises(RcodError, match=f"{name}: .*overwritten"):
        export_dataset(dataset, tmp_path / "out", format="yolo")
    assert read_directory_tree(tmp_path / "out") == before


@pytest.mark.parametrize(
    "output", ["papers", "papers/thesis.txt", "dataset", "dataset/train/x", "."]
)
def test_unmanaged_output_is_rejected_and_unchanged(dataset, tmp_path, output):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    process = run_cli("export", dataset, "--format", "coco", "-o", output, cwd=tmp_path, code=1)
    assert "-o" in process.stderr
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("options", [{"format": "csv"}, {"val_fraction": 0}, {"val_fraction": 1}])
def test_invalid_argument_creates_no_directory(dataset, tmp_path, options):
    with pytest.raises(RcodError):
        export_dataset(dataset, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
