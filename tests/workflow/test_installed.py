"""The workflow outside its checkout: installed, extended, read-only, and on a cluster."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest
import yaml
from project import ROOT, TINY, Project

from codim.cli import main

FIGURE = "figures/fig10.pdf"


def run(*command, cwd, env=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (env or {})
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
    return done.stdout + done.stderr


def snakemake(*arguments, cwd):
    return run(sys.executable, "-m", "snakemake", "--cores", 1, *arguments, cwd=cwd)


@pytest.fixture
def folder(tmp_path):
    """After `codim init`, with a tiny config and the example files of the docs."""
    main(["init", str(tmp_path)])
    (tmp_path / "config/config.yaml").write_text(yaml.safe_dump(TINY))
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        (tmp_path / name.replace("Snakefile", "Own.smk")).write_text(code)
    return tmp_path


def test_init_never_overwrites(folder, capsys):
    (folder / "profiles/slurm/config.yaml").unlink()
    assert main(["init", str(folder)]) == 0
    assert yaml.safe_load((folder / "config/config.yaml").read_text()) == TINY
    assert (folder / "profiles/slurm/config.yaml").exists()
    assert "kept your" in capsys.readouterr().out


@pytest.mark.slow
def test_a_job_with_one_thread_uses_one(folder):
    (folder / "probe.py").write_text("""
def declare(config):
    from codim.plan.stages import Declaration, call
    return {"threads": Declaration("Threads.", call("probe:draw"), tabulate=call("probe:count"))}

def count():
    import numba, pandas, threadpoolctl, torch
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return pandas.DataFrame({"threads": [torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, *pools]})

def draw(table):
    from codim.plots.style import panels
    return panels()[0]
""")
    command = "figures/threads.pdf", "--cores", 2, "--config", "experiments=[probe]"
    run(sys.executable, "-m", "snakemake", *command, cwd=folder, env={"OMP_NUM_THREADS": "2"})
    threads = pd.read_csv(folder / "figures/threads.csv")["threads"]
    assert len(threads) > 2
    assert set(threads) == {1}


@pytest.mark.slow
def test_the_documented_extension(folder):
    snakemake("figures/helices.pdf", "--config", "experiments=[my_figures]", cwd=folder)
    accuracy = pd.read_csv(folder / "figures/helices.csv").groupby(["classifier", "epsilon"])["accuracy"].mean()
    assert accuracy["nearest_neighbor", 2] < accuracy["nearest_neighbor", 0] == 1


@pytest.mark.slow
def test_as_a_module(folder):
    snakemake("rows.txt", "--snakefile", "Own.smk", "--configfile", "config/config.yaml", cwd=folder)
    assert int((folder / "rows.txt").read_text()) == 13


@pytest.mark.slow
def test_a_read_only_install_and_home(tmp_path):
    project, home = Project(tmp_path / "project").with_own_source(), tmp_path / "home"
    home.mkdir()
    for cache in list(project.folder.rglob("__pycache__")):
        shutil.rmtree(cache)
    locked = project.folder / "src", project.folder / "workflow", home
    run("chmod", "-R", "a-w", *locked, cwd=tmp_path)
    obeying = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root ignores modes
    env = {"PYTHONPATH": str(locked[0]), "HOME": str(home), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    try:
        run(*obeying, sys.executable, "-m", "snakemake", FIGURE, "--cores", 1, cwd=project.folder, env=env)
    finally:
        run("chmod", "-R", "u+w", *locked, cwd=tmp_path)
    assert not list(locked[0].rglob("__pycache__"))
    assert list(project.folder.glob(".snakemake/numba/*/*.nbi"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install(source, tmp_path):
    """Needs a package index."""
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("codim-*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    programs, work = tmp_path / "env/bin", tmp_path / "work"
    constraints = "--constraint", ROOT / "constraints.txt"
    run(programs / "python", "-m", "pip", "install", "--no-compile", *constraints, requirement, cwd=tmp_path)
    run(programs / "codim", "init", work, cwd=tmp_path)
    (work / "config/config.yaml").write_text(yaml.safe_dump(TINY))
    run(programs / "snakemake", FIGURE, "--cores", 2, cwd=work)
    assert len(pd.read_csv(work / "figures/fig10.csv")) == 12
    points = [f"{index % 7 + 20 * (index % 2)},{index % 11},{index % 13},{index % 2}" for index in range(200)]
    (work / "points.csv").write_text("\n".join(["a,b,c,side", *points]))
    printed = run(programs / "codim", "study", "points.csv", "--label", "side", cwd=work)
    assert Path(work, re.findall(r"\S*report\.html", printed)[-1]).exists()
    shutil.rmtree(tmp_path / "env")
