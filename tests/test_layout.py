"""Imports point one way, and torch is used through its public names."""

import ast
import re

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
