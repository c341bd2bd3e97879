"""`rcod compare`: its rows, columns and statistics, and its three formats."""

import csv
import io
import shutil
import statistics

import pytest
from markdown_it import MarkdownIt

from evaluation_helpers import (
    convert_source,
    make_perfect_results,
    store_detections,
    write_json,
    write_run,
    write_split,
)
from helpers import run_cli, run_cli_json
from rcod_data.errors import RcodError
from rcod_data.evaluation import ComparisonInput, compare_methods, format_comparison
from rcod_data.evaluation.tables import write_comparison

# With three classes of one box each, a run that detects k boxes has the mAP k / 3.
NAMES = ["a.jpg", "b.jpg", "c.jpg"]


@pytest.fixture
def first(tmp_path):
    return write_split(tmp_path / "first/rcod-dataset", names=NAMES)


@pytest.fixture
def second(tmp_path):
    return write_split(tmp_path / "second/rcod-dataset", names=NAMES, seed=1)


def read_cells(comparison):
    """Return the seed count and the mAP by method and dataset, as a CSV reader sees them."""
    rows = csv.DictReader(io.StringIO(format_comparison(comparison, "csv")))
    return {(row["method"], row["dataset"]): (int(row["seeds"]), float(row["mAP"])) for row in rows}


def test_table_has_mean_standard_deviation_and_difference(tmp_path, first):
    plain = write_run(tmp_path / "plain", first, (1, 1, 2))
    cafr = write_run(tmp_path / "cafr", first, (3,), parameters=41e6, peak_memory_bytes=22.3e9)
    lines = run_cli("compare", plain, cafr, "--columns", "parameters,memory").stdout.splitlines()
    header, _, baseline, row = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:4]
    )
    assert header[:6] == ["Method", *(f"first {m}" for m in ("mAP", "AP50", "AP75", "APm", "APl"))]
    std = statistics.stdev([100 / 3, 100 / 3, 200 / 3])
    assert baseline[:2] == ["plain", f"44.4 ± {std:.1f}"]
    assert (row[1], row[4], row[6:]) == ("100.0 (+55.6)", "-", ["41.0", "22.3"])
    assert "No parameters recorded for plain" in lines[5] and lines[-1].startswith("Next: ")


def test_explicit_format_prints_only_the_table(tmp_path, first):
    results = write_json(tmp_path / "x=1.json", make_perfect_results(first)[:1])
    arguments = ["compare", f"λ=0.5={results}@{first}", write_run(tmp_path / "run", first)]
    rows = list(csv.DictReader(io.StringIO(run_cli(*arguments, "--format", "csv").stdout)))
    assert [(row["method"], row["mAP"], row["mAP delta"]) for row in rows] == [
        ("λ=0.5", "33.33", ""),
        ("run", "100.0", "66.67"),
    ]
    values = run_cli_json(*arguments, "--columns", "loc-ar100")["values"]
    assert values["run"]["first"]["loc-AR100"]["mean"] == 100


def test_runs_of_one_name_on_two_datasets_share_a_row_but_not_a_column(first, second):
    runs = [
        write_run(first.parent / "cafr", first, (1,)),
        write_run(second.parent / "cafr", second),
    ]
    store_detections(runs[0], second, 2)
    expected = {("cafr", "first"): (1, 33.33), ("cafr", "second"): (1, 100)}
    assert read_cells(compare_methods(runs)) == expected
    assert read_cells(compare_methods(runs[:1]))["cafr", "second"] == (1, 66.67)


def test_run_without_detections_for_the_column_is_rejected(tmp_path, first, second):
    runs = [write_run(tmp_path / "a", first), write_run(tmp_path / "b", second)]
    with pytest.raises(RcodError, match=r"b: has no detections.*rcod eval"):
        compare_methods(runs, [first])
    with pytest.raises(RcodError, match="other images"):
        compare_methods([runs[0], runs[1] / "detections/test.json"])


def test_runs_from_before_and_after_a_resplit_are_rejected(tmp_path):
    before = write_run(tmp_path / "before", convert_source(tmp_path))
    after = write_run(tmp_path / "after", convert_source(tmp_path, resplit=True, seed=3))
    with pytest.raises(RcodError, match="before: was trained on"):
        compare_methods([after, before])
    with pytest.raises(RcodError, match="before: has no detections"):
        compare_methods([after, before], allow_leaks=True)


def test_copies_of_a_dataset_share_a_column_and_a_moved_one_is_passed(tmp_path, first):
    copy = shutil.copytree(first, tmp_path / "copy")
    runs = [write_run(tmp_path / "a", first), write_run(tmp_path / "b", copy)]
    assert list(compare_methods(runs).datasets) == ["first"]
    moved = first.rename(tmp_path / "moved")
    with pytest.raises(RcodError, match=r"rcod-dataset.*--dataset"):
        compare_methods(runs[:1])
    assert read_cells(compare_methods(runs[:1], [moved])) == {("a", "moved"): (1, 100)}


def test_only_named_inputs_are_averaged_as_seeds(tmp_path, first):
    records = make_perfect_results(first)
    paths = [write_json(tmp_path / f"{count}/yolo.json", records[:count]) for count in (1, 2)]
    assert len(compare_methods(paths, [first]).methods) == 2
    named = [ComparisonInput(path, "YOLO") for path in (*paths, paths[0])]
    assert read_cells(compare_methods(named, [first])) == {("YOLO", "first"): (2, 50)}


def test_results_file_goes_to_the_dataset_that_it_fits(tmp_path, first, second):
    path = write_json(tmp_path / "glip/test.bbox.json", make_perfect_results(second))
    assert read_cells(compare_methods([path], [first, second])) == {("glip", "second"): (1, 100)}
    with pytest.raises(RcodError, match="Append its dataset"):
        compare_methods([write_json(tmp_path / "empty.json", [])], [first, second])


def test_names_stay_text_in_every_format(tmp_path, first):
    names = ["=1+1", " @SUM(A1)", 'a|b*c*<b>,"d"\nx', r"[1] 50% & $_#{\input}^~"]
    run = write_run(tmp_path / "run", first)
    comparison = compare_methods([ComparisonInput(run, name) for name in names])
    expected = ["=1+1", "@SUM(A1)", 'a|b*c*<b>,"d" x', names[3]]
    assert [name for name, _ in read_cells(comparison)] == ["'=1+1", "'@SUM(A1)", *expected[2:]]
    tokens = MarkdownIt().enable("table").parse(format_comparison(comparison))
    cells = [token.children for token in tokens if token.type == "inline"][6::6]
    assert [[(item.type, item.content) for item in cell] for cell in cells] == [
        [("text", name)] for name in expected
    ]
    last_row = format_comparison(comparison, "latex", ["mAP"]).splitlines()[-3]
    assert last_row == (
        r"{[}1{]} 50\% \& \$\_\#\{\textbackslash{}input\}\textasciicircum{}\textasciitilde{}"
        r" & 100.0 ($+0.0$) \\"
    )


@pytest.mark.parametrize(("suffix", "start"), [(".tex", "\\begin"), (".csv", '"'), (".md", "|")])
def test_output_file_replaces_only_a_table(tmp_path, first, suffix, start):
    comparison, path = (
        compare_methods([write_run(tmp_path / "run", first)]),
        tmp_path / f"t{suffix}",
    )
    write_comparison(path, comparison, None)
    write_comparison(path, comparison, None)
    assert path.read_text(encoding="utf-8").startswith(start)
    path.write_text("My paper")
    with pytest.raises(RcodError, match="is not a table"):
        write_comparison(path, comparison, None)


def test_mistyped_path_and_column_are_rejected(tmp_path, first):
    with pytest.raises(RcodError, match="missing: is neither"):
        compare_methods([tmp_path / "missing"], [first])
    with pytest.raises(RcodError, match="got 'AP90'"):
        format_comparison(compare_methods([write_run(tmp_path / "run", first)]), columns=["AP90"])
