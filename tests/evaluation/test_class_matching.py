import pytest

from helpers import PROJECT
from rcod_data.class_matching import match_classes, read_class_map
from rcod_data.errors import RcodError


def read_benchmark_classes(name):
    return (PROJECT / f"rcod_data/sources/classes/{name}.txt").read_text().splitlines()


@pytest.mark.parametrize(
    "name", ["SeaHorse", "Sea Horse", "sea_horse", " SEA-HORSE ", "ｓｅａhorse"]
)
def test_spellings_of_a_class_match(name):
    assert match_classes([name, "horse"], ["sea horse"]) == {name: "sea horse"}


@pytest.mark.parametrize("name", ["nc4k", "camo"])
def test_cod10k_shares_27_classes_with_each_other_benchmark(name):
    targets = read_benchmark_classes(name)
    assert len(match_classes(read_benchmark_classes("cod10k"), targets)) == 27


def test_targets_that_differ_only_in_spelling_need_an_exact_match():
    assert match_classes(["Crab", "crab", "CRAB"], ["crab", "Crab"]) == {
        "Crab": "Crab",
        "crab": "crab",
    }


def test_class_map_takes_precedence_and_may_merge_classes():
    class_map = {"human": "Person", "Toad": "frog", "Bat": "bird", "Crab": "absent"}
    sources, targets = (
        ["Human", "Toad", "Frog", "Bat", "Crab"],
        ["person", "frog", "bat", "bird", "crab"],
    )
    assert list(map(match_classes(sources, targets, class_map).get, sources)) == [
        "person",
        "frog",
        "frog",
        "bird",
        "crab",
    ]


def test_class_map_applies_in_reverse_unless_that_is_ambiguous():
    class_map, targets = (
        {"Human": "person", "Ant": "insect", "Bee": "insect"},
        ["Human", "Ant", "Bee"],
    )
    assert match_classes(["person"], targets, class_map) == {"person": "Human"}
    with pytest.raises(RcodError, match="'insect' with both 'Ant' and 'Bee'"):
        match_classes(["insect"], targets, class_map)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.json", b'{"Human": "person", "LeafySeaDragon": "sea dragon"}'),
        ("map.csv", b"Synonyms\r\n\r\nHuman;person;\r\nToad;\r\nLeafySeaDragon; sea dragon\r\n"),
        ("map.csv", '"Human","person"\nLeafySeaDragon,sea dragon'.encode("utf-16")),
        ("map.yaml", b"# COD10K, to NC4K\nHuman: person\nLeafySeaDragon: sea dragon\n"),
        ("map.txt", b"Human -> person\nLeafySeaDragon -> sea dragon\n"),
    ],
)
def test_class_map_formats_give_the_same_pairs(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_class_map(tmp_path / name) == {"Human": "person", "LeafySeaDragon": "sea dragon"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no pair"),
        ("Human person\n", "no pair"),
        ("Human,person\nToad frog\n", "line 2"),
        ("Ant,Bee,insect\n", "3 columns"),
        ("Human,person\nhuman,man\n", "'person' and 'man'"),
    ],
)
def test_invalid_class_map_is_rejected_with_the_cause(tmp_path, content, message):
    (tmp_path / "map.csv").write_text(content)
    with pytest.raises(RcodError, match=f"map.csv: .*{message}"):
        read_class_map(tmp_path / "map.csv")
