"""Class lists as people and other tools write them."""

import pytest

from rcod_data.errors import RcodError
from rcod_data.sources.class_lists import read_class_list

FORMS = {
    "plain.txt": b"owl\nsea horse\n",
    "excel.csv": b'\xef\xbb\xbf# My animals\r\n"owl";\r\n;\r\n sea horse \r\n',
    "unicode.txt": "owl\r\nsea horse\r\n".encode("utf-16"),
    "one line.txt": b"owl, sea horse\n",
    "numbered.txt": b"1. owl\n2. sea horse\n",
    "colons.txt": b"1: owl\n2: sea horse\n",
    "ids.csv": b"1,owl\n2,sea horse\n",
    "header.csv": b"id,name,supercategory\n1,owl,bird\n2,sea horse,fish\n",
    "title.csv": b"My animals\n\nid;name\n1;owl\n2;sea horse\n",
    "pandas.csv": b",class\n0,owl\n1,sea horse\n",
    "series.csv": b",0\n0,owl\n1,sea horse\n",
    "list.json": b'["owl", "sea horse"]',
    "ids.json": b'{"sea horse": 2, "owl": 1}',
    "config.json": b'{"id2label": {"1": "owl", "2": "sea horse"}}',
    "coco.json": b'{"categories": [{"id": 1, "name": "owl"}, {"id": 2, "name": "sea horse"}]}',
    "data.yaml": b"path: .\nnames:\n  0: owl\n  1: sea horse\n",
}


def parse_class_list(directory, data, name="classes.txt"):
    (directory / name).write_bytes(data)
    return read_class_list(directory / name)


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_the_same_classes_and_values(tmp_path, name):
    class_list = parse_class_list(tmp_path, FORMS[name], name)
    assert (class_list.names, class_list.notes) == (["owl", "sea horse"], [])
    assert class_list.get_names_by_value() == {1: "owl", 2: "sea horse"}


def test_no_line_is_dropped_as_a_header(tmp_path):
    class_list = parse_class_list(tmp_path, b"bottle\ncap\nlabel\nbox\n")
    assert (class_list.names, class_list.notes) == (["bottle", "cap", "label", "box"], [])
    class_list = parse_class_list(tmp_path, b"label\nbox\n")
    assert class_list.names == ["label", "box"] and "header" in class_list.notes[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("background\nowl\ncat\n", {1: "owl", 2: "cat"}),
        ("__ignore__\n_background_\nowl\n", {1: "owl"}),
        ("owl\ncat\nowl\nbat\n", {1: "owl", 2: "cat", 3: "owl", 4: "bat"}),
        ("0 background\n7 owl\n200 cat\n255 void\n", {7: "owl", 200: "cat"}),
        ("name,r,g,b\nbackground,0,0,0\nowl,128,0,1\n", {0x800001: "owl"}),
    ],
)
def test_values_of_a_semantic_map(tmp_path, text, expected):
    assert parse_class_list(tmp_path, text.encode()).get_names_by_value() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "1 to 10,000 class names"),
        ("owl\ncrab, hermit\ncat\n", "line 2 has several cells"),
        ("owl,bird\ncat,mammal\n", "line 1 has several cells"),
        ("class\nowl\n", "may be a header"),
        ("0,owl\n1,cat\n", "value 0 to 'owl'"),
        ("1,owl\n1,cat\n", "value 1 to both"),
    ],
)
def test_ambiguous_list_is_rejected_with_the_cause(tmp_path, text, cause):
    with pytest.raises(RcodError, match=f"classes.txt.*{cause}"):
        parse_class_list(tmp_path, text.encode()).get_names_by_value()
