"""`--sdm conda`, with a stand-in for conda: its environment has this one's libraries, and no codim."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement
from project import ROOT, Project

import codim
from codim.plan import directives as conda

CONDA = """#!/bin/bash
case $1 in
  info) echo '{"conda_prefix": "'"${0%/bin/conda}"'", "platform": "linux-64"}';;
  --version) echo conda 25.1.0;;
  config) echo '{"get": {"channel_priority": "strict"}}';;
  env) cp -a "${0%/bin/conda}/../prefix" "${@: -1}";;
esac
"""
PROBE = """
def declare(config):
    from codim.plan.stages import Declaration, call
    return {"where": Declaration("Where.", call("probe:draw"), tabulate=call("probe:look"))}

def look():
    import codim, pandas, sys
    return pandas.DataFrame({"prefix": [sys.prefix], "libraries": [pandas.__file__], "codim": [codim.__file__]})

def draw(table):
    from codim.plots.style import panels
    return panels()[0]
"""


@pytest.fixture
def prefix(tmp_path):
    venv.create(prefix := tmp_path / "prefix", symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "codim" not in library.name:
            (packages / library.name).symlink_to(library)
    return prefix


def test_the_environment_has_the_pinned_libraries_and_no_codim(tmp_path):
    python, _, installed = yaml.safe_load(Path(conda.environment_file(tmp_path)).read_text())["dependencies"]
    pins, *libraries = installed["pip"]
    assert python == f"python={sysconfig.get_python_version()}"
    assert pins == f"--constraint {(ROOT / 'constraints.txt').resolve().as_uri()}"
    names = {Requirement(text).name for text in libraries}
    assert {"torch", "numba", "scikit-learn", "lightgbm", "onnx"} <= names
    assert names.isdisjoint({"codim", "pytest", "foolbox"})
    assert len(names & {"xgboost", "xgboost-cpu"}) == 1


def test_new_pins_give_a_new_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "project_root", lambda: tmp_path)
    texts = []
    for pin in ("numpy==2.0.0", "numpy==2.0.0", "numpy==2.0.1"):
        (tmp_path / "constraints.txt").write_text(pin)
        texts.append(Path(conda.environment_file(tmp_path)).read_text())
    assert texts[0] == texts[1] != texts[2]


def test_the_environment_borrows_codim_and_nothing_beside_it(prefix, tmp_path, monkeypatch):
    source = tmp_path / "it's {a} $folder"
    (source / "codim").mkdir(parents=True)
    for name in ("codim/__init__.py", "beside.py"):
        (source / name).touch()
    monkeypatch.setattr(codim, "__file__", str(source / "codim/__init__.py"))
    code = "import codim, importlib.metadata as m, importlib.util as u; "
    code += "print(codim.__file__, m.version('codim'), u.find_spec('beside'))"
    command = f"{conda.python_command().format()} -P -c {shlex.quote(code)}"
    printed = subprocess.check_output(["bash", "-uc", command], env={"CONDA_PREFIX": prefix}, text=True)
    assert printed == f"{codim.__file__} {version('codim')} None\n"


@pytest.mark.slow
def test_jobs_run_in_the_environment_with_the_planners_codim(prefix, tmp_path):
    project, programs = Project(tmp_path / "project", {"experiments": ["probe"]}), tmp_path / "conda/bin"
    shutil.copy(ROOT / "constraints.txt", project.with_own_source().folder)
    (project.folder / "probe.py").write_text(PROBE)
    programs.mkdir(parents=True)
    (programs / "activate").write_text('export CONDA_PREFIX="$1"')
    (programs / "conda").write_text(CONDA)
    (programs / "conda").chmod(0o755)
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    project.run("figures/where.pdf", "prune", "--cores", 1, "--sdm", "conda", env={"PATH": path})
    (found,) = pd.read_csv(project.folder / "figures/where.csv").itertuples()
    assert Path(found.prefix).parent == project.folder / ".snakemake/conda"
    assert Path(found.libraries).is_relative_to(found.prefix)
    assert Path(found.codim) == project.folder / "src/codim/__init__.py"
