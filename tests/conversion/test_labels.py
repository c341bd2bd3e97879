"""Labels files as spreadsheets, pandas, R and people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion_helpers import read_classes, write_coco
from helpers import make_mask, read_exported_boxes, save_pairs
from rcod_data.errors import RcodError
from rcod_data.sources.categories import CategoryTable
from rcod_data.sources.labels import read_labels
from rcod_data.sources.name_index import NameIndex

NUMERIC_KEYS = [str(number) for number in range(12)]
CSV_FORMS = {
    "plain": b"image,class\n10.jpg,crab\n2.jpg,sea horse\n",
    "no header": b"10,crab\n2,sea horse",
    "excel": b'\xef\xbb\xbfsep=;\r\nImage;Class;\r\n"10.JPG"; crab ;\r\n;;\r\n2.jpg;sea horse;\r\n',
    "unicode text": "image\tclass\r\n10.jpg\tcrab\r\n2.jpg\tsea\xa0horse\r\n".encode("utf-16"),
    "title": "Étiquettes\n\nlabel,file name\ncrab,Imgs\\10.jpg\nsea horse,2.png\n".encode("cp1252"),
    "other header": b"Bild;Tier\n10;crab\n2;sea horse\n",
    "pandas": b",image_id,label\n0,10.jpg,crab\n1,2.jpg,sea horse\n",
    "pandas, stems": b",image,label,note\n3,10,crab,\n4,2,sea horse,unsure\n",
    "pandas, other header": b",ref,kind\n0,10,crab\n1,2,sea horse\n",
    "pandas, saved twice": b",Unnamed: 0,id,label\n0,5,10,crab\n1,7,2,sea horse\n",
    "pandas, no column names": b",0,1\n0,10,crab\n1,2,sea horse\n",
    "pandas, no index or names": b"0,1\n10,crab\n2,sea horse\n",
    "pandas, no header": b"0,10.jpg,crab\n1,2.jpg,sea horse\n",
    "pandas, series": b",0\n10,crab\n2,sea horse\n",
    "pandas, missing values": b"image,label\n10.0,crab\n,owl\n2.0,sea horse\n3.0,\n",
    "r": b'"","file.name","label"\n"1","10","crab"\n"2","2","sea horse"\n"3","3",NA\n',
    "r table": b'"image" "class"\n"1" 10 "crab"\n"2" 2 "sea horse"\n',
    "id and file name": b"image_id,file_name,label\n1,10.jpg,crab\n2,2.jpg,sea horse\n",
    "id and stem": b"id,image,label\n1,10,crab\n2,2,sea horse\n",
    "class id and name": b"image,label,class_name\n10,1,crab\n2,3,sea horse\n",
    "roboflow name": b"filename,class\n10_jpg.rf.0a1b2c.jpg,crab\n2_jpg.rf.3d4e.jpg,sea horse\n",
}


def parse_labels(directory, data, keys=NUMERIC_KEYS):
    path = directory / "labels.csv"
    path.write_bytes(data)
    result = read_labels(path, NameIndex(keys), CategoryTable())
    return {key: label.label for key, (label,) in result.labels.items()}, result


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_form_gives_the_same_classes(tmp_path, form):
    labels, result = parse_labels(tmp_path, CSV_FORMS[form])
    assert labels == {"10": "crab", "2": "sea horse"}
    assert (result.classes, result.unknown_images) == (["crab", "sea horse"], [])


@given(
    stems=st.permutations(NUMERIC_KEYS),
    titles=st.tuples(st.sampled_from(["image", "image_id", "id", "x"]), st.sampled_from("y")),
    suffix=st.sampled_from(["", ".jpg"]),
    delimiter=st.sampled_from(",;\t"),
    is_reversed=st.booleans(),
)
def test_pandas_index_is_never_the_image_column(
    tmp_path_factory, stems, titles, suffix, delimiter, is_reversed
):
    rows = [titles, *((stem + suffix, f"class{stem}") for stem in stems)]
    lines = [
        delimiter.join([str(index) if index >= 0 else "", *(row[::-1] if is_reversed else row)])
        for index, row in enumerate(rows, -1)
    ]
    labels, _ = parse_labels(tmp_path_factory.getbasetemp(), "\n".join(lines).encode())
    assert labels == {stem: f"class{stem}" for stem in stems}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,crab\n1,owl\n", "lines 1 and 2"),
        ("1,crab,owl\n", "which column has the class"),
        ("x,crab\n", "none of the source's images"),
        ("0,10,crab\n1,2,owl\n", "columns 1 and 2 could both name the image"),
        ("image_id,image,label\n1,10,crab\n2,2,owl\n", "columns 1 and 2 could both"),
        (",label\n0,crab\n1,owl\n", "looks like a row index"),
        (",image,label\n0,other.jpg,crab\n1,set.jpg,owl\n", "none of the source's images"),
        (",ref,label\n0,other,crab\n1,set,owl\n", "none of the source's images"),
    ],
)
def test_ambiguous_file_is_rejected_with_the_cause(tmp_path, text, cause):
    with pytest.raises(RcodError, match=f"labels.csv.*{cause}"):
        parse_labels(tmp_path, text.encode())


def test_numeric_classes_are_not_taken_for_images(tmp_path):
    labels, _ = parse_labels(tmp_path, b"7,1\n8,1\n9,2\n10,2\n11,1\n")
    assert labels == {"7": "1", "8": "1", "9": "2", "10": "2", "11": "1"}


def test_equal_stems_are_told_apart_by_directory_or_left_unlabelled(tmp_path):
    keys = ["day/1", "night/1", "day/2", "night/3"]
    text = b"image,class\n1.jpg,owl\nnight/2.jpg,bat\nimages/night/3.jpg,moth\n"
    labels, result = parse_labels(tmp_path, text, keys)
    assert labels == {"night/3": "moth"}
    assert (result.ambiguous_images, result.unknown_images) == (["1.jpg"], ["night/2.jpg"])
    labels, _ = parse_labels(tmp_path, b"folder,image,class\nday,1,owl\nnight,1,bat\n", keys)
    assert labels == {"day/1": "owl", "night/1": "bat"}


def test_labels_and_class_list_persist(tmp_path, dataset, convert_nc4k):
    (tmp_path / "labels.csv").write_text("image,class\n1.jpg,Crab\n2.jpg,SEA_HORSE\n")
    result = convert_nc4k(labels=tmp_path / "labels.csv", classes="nc4k")
    expected = {"1.jpg": ["crab"], "2.jpg": ["sea horse"]}
    assert read_classes(dataset) == expected
    assert (result.counts.held_out, result.counts.flagged, result.notes) == (18, 18, [])
    (tmp_path / "labels.csv").unlink()
    convert_nc4k()
    assert read_classes(dataset) == expected


def test_label_outside_the_class_list_names_the_nearest_class(tmp_path, convert_nc4k):
    (tmp_path / "labels.csv").write_text("1,crab\n2,octopos\n")
    with pytest.raises(RcodError, match=r"line 2: 'octopos'.*nearest class is 'octopus'"):
        convert_nc4k(labels=tmp_path / "labels.csv", classes="nc4k")


def test_coco_labels_are_matched_to_boxes_by_overlap(tmp_path, dataset, convert_nc4k):
    left, right = [5, 5, 40, 40], [110, 70, 40, 40]
    save_pairs(tmp_path / "nc4k/Imgs", tmp_path / "nc4k/GT", [1], make_mask(left, right))
    annotations = [(1, 5, [108, 72, 40, 40]), (1, 0, [0, 0, 50, 50])]
    labels = write_coco(tmp_path / "labels.json", [1], annotations)
    convert_nc4k(labels=labels, group="none", test_fraction=0)
    assert read_exported_boxes(dataset)["1.jpg"][1] == [("crab", right), ("owl", left)]
