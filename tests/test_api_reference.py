"""docs/api.md is current, and has every name that the manual offers."""

import inspect
import re
import runpy

import pytest
from project import ROOT

import codim

SCRIPT = runpy.run_path(str(ROOT / "docs/api_reference.py"))


@pytest.fixture(scope="module")
def entries():
    return [entry for _, places in SCRIPT["TOPICS"].values() for entry in SCRIPT["entries"](places)]


def test_the_page_is_current():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert page == SCRIPT["reference"](), "run python docs/api_reference.py"


def test_it_has_every_public_name_and_all_that_the_manual_imports(entries):
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    imports = re.findall(r"^from codim\S* import (.*)", manual, re.M)
    imported = {name for names in imports for name in names.split(", ")}
    assert imported and {*codim.__all__, *imported} - {name for _, name, _ in entries} == set()


def test_each_docstring_describes_only_arguments_that_exist(entries):
    described = 0
    for _, name, found in entries:
        assert not found.__doc__.startswith(f"{name}("), f"{name} has only its generated docstring"
        arguments = inspect.cleandoc(found.__doc__).partition("Args:\n")[2].partition("\n\n")[0]
        for names in re.findall(r"^ {4}(\w+(?:, \w+)*):", arguments, re.M):
            assert set(names.split(", ")) <= set(inspect.signature(found).parameters), name
            described += 1
    assert described > 100
