"""Imports form no circle, and training keeps to its seams."""

import re
from graphlib import TopologicalSorter

import pytest
from project import ROOT

from codim.cache.digests import read_module

SOURCE = ROOT / "src"
FILES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(SOURCE.rglob("*.py"))
}
# Each of these imports closes a circle between two packages.
TOLERATED = {("engines", "attacks"), ("neighbors", "geometry"), ("store", "datasets"), ("cache", "datasets")}


@pytest.fixture(scope="module")
def imported():
    """What each module imports from codim, inside functions and for type checkers too."""
    return {
        name: set(read_module(file, file.parent.relative_to(SOURCE).parts).imports) & FILES.keys() - {name, "codim"}
        for name, file in FILES.items()
    }


def test_modules_form_no_circle(imported):
    TopologicalSorter(imported).prepare()


def test_packages_form_no_circle(imported):
    packages = TopologicalSorter()
    pairs = {(name.split(".")[1], other.split(".")[1]) for name in imported if "." in name for other in imported[name]}
    for package, other in pairs - TOLERATED:
        if package != other:
            packages.add(package, other)
    packages.prepare()
    assert ("training", "engines") in pairs


def test_kernels_are_cached_in_one_way():
    """The search's kernels each keep to one file, so Numba's own cache serves them."""
    caching = {name for name, file in FILES.items() if "cache=True" in file.read_text()}
    assert {name for name in caching if not name.startswith("codim.neighbors")} == {"codim.kernels"}


def test_no_norm_is_invented_for_a_threat():
    texts = {name: file.read_text() for name, file in FILES.items() if re.search(r"^codim\.(training|jobs)", name)}
    assert [name for name, text in texts.items() if re.search(r"Threat\.around\([\w.]+, 2\b", text)] == []
