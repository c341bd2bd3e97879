"""The manual is complete and consistent."""

import re

import pytest
import typer

from docs_helpers import PAGES, list_code_blocks, list_commands
from helpers import PROJECT
from rcod_cli.app import app
from tools.generate_api_reference import REFERENCE_PATH, generate_reference

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_documented_on_a_page_that_names_its_command(name):
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    text = "".join(text for text in texts if f"rcod {name}" in text)
    documented = set(re.findall(r"(?<![\w-])--?\w[\w-]*", text))
    options = [option for option in COMMANDS[name].params if option.opts[0].startswith("-")]
    assert not [
        option.opts
        for option in options
        if documented.isdisjoint([*option.opts, *option.secondary_opts])
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_command_summary_is_not_truncated_in_the_help(name):
    assert not COMMANDS[name].get_short_help_str(limit=61).endswith("...")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]


def test_every_experiment_ends_in_one_compare():
    recipes = list_code_blocks((PROJECT / "docs/experiments.md").read_text(encoding="utf-8"))
    assert recipes
    for _, recipe in recipes:
        names = [name for name, *_ in list_commands(recipe)]
        assert names.index("compare") == len(names) - 1


def test_api_reference_is_current():
    assert REFERENCE_PATH.read_text(encoding="utf-8") == generate_reference(), "run `make docs`"
