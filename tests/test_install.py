"""What `make` installs: the pins, and the two builds of PyTorch."""

import os
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from project import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LINES = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
PINS = {
    pin.name: next(iter(pin.specifier)).version
    for pin in map(Requirement, LINES)
    if not pin.marker or pin.marker.evaluate()
}


def needs(name, extra):
    """codim's come from pyproject.toml, which may be newer than the installed copy."""
    if name == "codim":
        texts = PROJECT["project"]["optional-dependencies"][extra] if extra else PROJECT["project"]["dependencies"]
    else:
        texts = [text for installed in distributions(name=name) for text in installed.requires or ()]
    return [each for each in map(Requirement, texts) if not each.marker or each.marker.evaluate({"extra": extra})]


def test_each_pin_is_a_name_and_one_version():
    assert LINES
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^/@]+)?", line)] == []


def test_every_package_that_make_installs_has_a_pin():
    (wanted,) = re.findall(r"--editable '\.(\[.*\])'", (ROOT / "Makefile").read_text())
    building = [*PROJECT["build-system"]["requires"], *PROJECT["dependency-groups"]["build"]]
    pending, seen = [Requirement(text) for text in (f"codim{wanted}", *building)], set()
    while pending:
        each = pending.pop()
        new = {(canonicalize_name(each.name), extra) for extra in ("", *each.extras)} - seen
        seen |= new
        pending += [needed for name, extra in new for needed in needs(name, extra)]
    names = {name for name, _ in seen} - {"codim"}
    assert {"llvmlite", "onnx-ir", "execnet"} <= names  # which only other packages ask for
    assert names - PINS.keys() == set(), "run `make pins`"


@pytest.mark.parametrize("extra", ["", "sklearn", "trees", "onnx", "dev", "slurm", "cluster"])
def test_the_pins_are_versions_that_codim_accepts(extra):
    libraries = [each for each in needs("codim", extra) if each.name != "codim"]
    assert libraries
    assert [each for each in libraries if PINS[canonicalize_name(each.name)] not in each.specifier] == []


@pytest.fixture
def make(tmp_path):
    """Runs `make install` with a stand-in for Python, which prints what it is asked to do."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "python $*"\ncase "$*" in *--editable*) exit ${STATUS:-0};; esac\n')
    python.chmod(0o755)

    def run(*arguments):
        command = ["make", "--silent", "install", f"PYTHON={python}", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_make_gives_the_size_first_and_uses_only_the_default_index(make):
    before, *installs = make().split("python -m pip install")
    (size,) = re.findall(r"downloads about ([\d.]+ GB)", before)
    assert size in (ROOT / "docs/install.md").read_text()
    assert installs
    assert all("--constraint constraints.txt" in each and not re.search("--quiet|index", each) for each in installs)
    assert "delete .venv" in make("TORCH=cpu")


def test_the_cpu_route_takes_only_torch_from_its_index_and_is_remembered(make):
    assert "Error 1" in make("STATUS=1")  # as when a user interrupts the large download
    for printed in make("TORCH=cpu"), make("--always-make"):
        *_, torch, rest = printed.splitlines()
        assert re.search(r"--no-deps --index-url \S+/cpu torch$", torch)
        assert "--editable" in rest and "index" not in rest
    assert "delete .venv" in make("TORCH=cuda")
    assert "must be cuda or cpu" in make("TORCH=gpu")
