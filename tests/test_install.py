"""What `make` installs: the pins, and the Python that it puts them on."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pins import CONSTRAINTS, PROJECT, holders, needs, pins
from project import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()


def test_each_pin_is_a_name_and_one_final_release():
    lines = [line for line in CONSTRAINTS.read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^/@#]+)?(  # held: .+)?", line)] == []
    assert [name for name, version in pins().items() if Version(version).is_prerelease] == []


def test_every_package_that_make_installs_has_a_pin_that_is_accepted():
    wanted, pinned = [each for _, each in needs() if each.name != "codim"], pins()
    assert {"llvmlite", "onnx-ir", "execnet"} <= {each.name for each in wanted}  # which only other packages ask for
    assert {each.name for each in wanted} - pinned.keys() == set(), "run `make pins`"
    assert [each for each in wanted if pinned[each.name] not in each.specifier] == []


def test_only_a_package_that_refuses_the_latest_release_holds_a_pin():
    known = [("a", Requirement("x<2")), ("b", Requirement("x>=1")), ("c", Requirement("y<2"))]
    assert holders("x", "2.0", known) == ["a needs x<2"]


def test_every_file_asks_for_the_same_python():
    accepted = SpecifierSet(PROJECT["project"]["requires-python"])
    assert list(accepted.filter(f"3.{minor}.1" for minor in range(9, 30))) == [f"{VERSION}.1"]
    assert f"python={VERSION}" in yaml.safe_load((ROOT / "workflow/envs/codim.yaml").read_text())["dependencies"]


@pytest.fixture
def make(tmp_path):
    """Runs `make` in a folder with the project's build files. On its PATH, `python3` is of no use."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (programs := tmp_path / "programs").mkdir()
    (programs / "python3").symlink_to(shutil.which("false"))
    (programs / f"python{VERSION}").symlink_to(os.path.realpath(sys.executable))

    def run(*arguments):
        environment = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(["make", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_make_takes_the_right_python_from_the_path(make, tmp_path):
    assert make(".venv/bin/python").returncode == 0
    assert (tmp_path / f".venv/lib/python{sysconfig.get_python_version()}/site-packages/pip").exists()


def test_an_environment_that_could_not_be_finished_is_made_again(make, tmp_path):
    """As on Debian without the package python3.14-venv."""
    failing = tmp_path / "programs/failing"
    failing.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exit\npython{VERSION} "$@" --without-pip\nexit 1\n')
    failing.chmod(0o755)
    assert make("PYTHON=failing").returncode
    assert f"python{VERSION} -m venv" in make("--dry-run").stdout


def test_another_python_is_refused_before_anything_is_installed(make, tmp_path):
    assert f"python3 is not Python {VERSION}" in make("PYTHON=python3").stderr
    assert not (tmp_path / ".venv").exists()
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(tmp_path / "programs/python3")
    assert "Delete it" in make().stderr
    assert [path.name for path in (tmp_path / ".venv").iterdir()] == ["bin"]
