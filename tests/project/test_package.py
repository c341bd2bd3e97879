"""The package as it is built and imported."""

import ast
import json
import shutil
import subprocess
import sys
import zipfile
from importlib.util import resolve_name

import pytest
from PIL import Image

from helpers import PROJECT, read_exported_boxes, run_cli, run_cli_json

ORDER = [
    "io",
    "class_matching",
    "formats",
    "coco_layouts",
    "coco_dataset",
    "duplicates",
    "sources",
    "masks",
    "dataset",
    "review",
    "sfr",
    "evaluation",
    "export",
    "audit",
    "train",
    "demo",
]


def get_layer(module):
    package = [*module.split("."), ""][1]
    return ORDER.index(package) if package in ORDER else -1


def list_imported_names(node, package):
    """Return the absolute dotted names that an AST node of a module in `package` imports."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


@pytest.mark.parametrize(
    "statement",
    ["import rcod_data.train", "from rcod_data import train", "from ..train.api import train"],
)
def test_every_form_of_import_has_a_layer(statement):
    (name,) = list_imported_names(ast.parse(statement).body[0], "rcod_data.masks")
    assert get_layer(name) == ORDER.index("train")


def test_each_package_imports_only_from_those_above_it():
    for path in (PROJECT / "rcod_data").rglob("*.py"):
        layer = get_layer(".".join(path.relative_to(PROJECT).with_suffix("").parts))
        package = ".".join(path.relative_to(PROJECT).parent.parts)
        for node in ast.walk(ast.parse(path.read_text())):
            for name in list_imported_names(node, package):
                if name.startswith("rcod_"):
                    assert name.startswith("rcod_data") and get_layer(name) <= layer, (path, name)


@pytest.mark.parametrize(
    ("modules", "deferred_modules"),
    [
        (["rcod_cli.app"], {"numpy", "cv2", "PIL", "rich"}),
        ([f"rcod_data.{name}" for name in ORDER], {"torch", "transformers", "labelme", "scipy"}),
    ],
)
def test_heavy_imports_are_deferred(modules, deferred_modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert deferred_modules.isdisjoint(loaded)


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """The wheel, beside the `source` directory that it was built from."""
    root = tmp_path_factory.mktemp("wheel")
    for name in ("rcod_data", "cli"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROJECT / name, root / "source" / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, root / "source")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source"]
    subprocess.run(command, cwd=root, check=True)
    return next(root.glob("*.whl"))


def test_wheel_contains_every_source_and_data_file(wheel_path):
    source = wheel_path.with_name("source")
    expected = {
        f"{package}/{path.relative_to(source / directory).as_posix()}"
        for directory, package in (("rcod_data", "rcod_data"), ("cli", "rcod_cli"))
        for path in (source / directory).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if "dist-info" not in name} == expected


def test_wheel_runs_the_demo_on_the_latest_python(wheel_path, tmp_path):
    if not (python := shutil.which("python3.15")):
        pytest.skip("python3.15 is not on PATH")
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    options = ["--quiet", "--no-compile", "--constraint", PROJECT / "constraints.txt"]
    subprocess.run([*pip, "install", *options, wheel_path], check=True)
    output = subprocess.check_output([tmp_path / "venv/bin/rcod", "demo", "--json"], cwd=tmp_path)
    assert json.loads(output)["canvases"] > 0


def test_demo_runs_twice_and_rejects_other_directories(tmp_path):
    first = run_cli_json("demo", cwd=tmp_path)
    assert run_cli_json("demo", cwd=tmp_path) == first
    assert first["faults"] == 0 and first["canvases"] > 0
    assert "pieces merged" in first["counts"]["flagged_for"]
    assert len(read_exported_boxes(tmp_path / first["dataset"])) == 24
    assert Image.open(tmp_path / first["picture"]).width > 1000
    assert "not empty" in run_cli("demo", "-o", tmp_path, code=1).stderr
