"""Imports point one way and form no circle, stages keep apart, and torch is used through its public names."""

import ast
import re
from graphlib import TopologicalSorter

import pytest
import torch
from project import ROOT

from codim.cache.digests import read_module

SOURCE = ROOT / "src"
MODULES = sorted(SOURCE.rglob("*.py"))
PIPELINE, BUILT_WITH_THEM = (
    {"config", "locations", "plan", "jobs"},
    {"papers", "comparisons", "studies", "targets", "results", "cli"},
)


def layer(name):
    part = [*name.split("."), ""][1]
    return 2 if part in BUILT_WITH_THEM else 1 if part in PIPELINE else 0


def imports(file):
    return read_module(file, file.parent.relative_to(SOURCE).parts).imports


def test_imports_point_one_way():
    upward = [
        (own, name)
        for file in MODULES
        for own in [".".join(file.relative_to(SOURCE).with_suffix("").parts)]
        for name in imports(file)
        if (name.startswith("codim.") and layer(name) > layer(own)) or (name.startswith("snakemake") and not layer(own))
    ]
    assert upward == []
    assert len(MODULES) > 100


@pytest.mark.parametrize(("part", "other"), [("papers", "studies"), ("studies", "papers")])
def test_papers_and_studies_are_independent(part, other):
    names = [name for file in (SOURCE / "codim" / part).rglob("*.py") for name in imports(file)]
    assert names and not [name for name in names if name.startswith(f"codim.{other}")]


def test_compiled_kernels_live_with_the_engines_the_solvers_or_the_search():
    compiled = {file.parent.name for file in MODULES if {"numba", "codim.kernels.kernel"} & set(imports(file))}
    assert compiled <= {"codim", "engines", "certify", "neighbors"}


def test_no_private_name_of_torch_is_used():
    """The one exception is in `torch.backends`, whose public switches cannot be put back as they were."""
    owners = torch, torch.cpu, torch.nn.modules.module, torch.nn.Conv2d(1, 1, 1), torch.zeros(1)
    private = {name for owner in owners for name in dir(owner) if re.search("^_[^_]", name)}
    used = {
        node.attr
        for file in MODULES
        for node in ast.walk(read_module(file).tree)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
    }
    assert used & private == set()


FILES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(SOURCE.rglob("*.py"))
}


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
    for package, other in pairs:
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


def test_no_module_both_plots_and_measures():
    sources = {
        file: file.read_text()
        for package in ("papers", "comparisons", "plots")
        for file in (ROOT / "src/codim" / package).rglob("*.py")
    }
    plots = {file for file, text in sources.items() if re.search("^(from|import) matplotlib", text, re.MULTILINE)}
    measures = {file for file, text in sources.items() if re.search(r"import .*\b(Trial|torch)\b", text)}
    assert plots and measures and not plots & measures
