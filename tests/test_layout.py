"""Imports point one way, and torch is used through its public names."""

import ast
import re

import pytest
import torch
from project import ROOT

from codim.imports import digest_of, meaning_of, read_module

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


def test_compiled_kernels_live_in_engines_or_neighbors():
    assert {file.parent.name for file in MODULES if "numba" in imports(file)} == {"engines", "neighbors"}


def compiled_into(file):
    """The other files whose functions and constants Numba builds into this file's kernels."""
    tree = ast.parse(file.read_text())
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    kernels = [
        node
        for node in functions
        if re.search("njit|compiled|inlined", str(list(map(ast.unparse, node.decorator_list))))
    ]
    used = {
        node.id for kernel in kernels for line in kernel.body for node in ast.walk(line) if isinstance(node, ast.Name)
    }
    sources = {
        f"{node.module}.{alias.name}" if node.module.count(".") == 1 else node.module
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and re.search(r"^codim\.(engines|neighbors)", node.module)
        for alias in node.names
        if (alias.asname or alias.name) in used
    }
    direct = {file.parents[2] / f"{source.replace('.', '/')}.py" for source in sources}
    return direct.union(*map(compiled_into, direct))


def test_a_kernel_changes_with_the_files_compiled_into_it():
    """Numba's cache watches only a kernel's own file. Without this line, an update would leave it running old code."""
    needed = {
        file: f"# For Numba's cache, a digest of the files compiled into this one: {digest_of(meanings)}\n"
        for file in MODULES
        if file.parent.name in ("engines", "neighbors")
        and not file.name.startswith("relu_")  # their one cached function keys on all their sources
        and (meanings := [meaning_of(ast.parse(other.read_text())) for other in sorted(compiled_into(file))])
    }
    assert "row_space_kernel" in {file.stem for file in needed}
    assert {file.name: line for file, line in needed.items() if line not in file.read_text()} == {}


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
