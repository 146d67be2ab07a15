"""The cluster profiles give the tables that a local run gives."""

import os
import shutil

import pytest
from project import Project

pytestmark = pytest.mark.slow


def tables(project):
    return {path.name: path.read_bytes() for path in project.folder.glob("figures/**/*.csv")}


@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs SLURM")
def test_the_smoke_dag_on_slurm(tmp_path, tiny_mnist):
    """The compute nodes must see pytest's temporary folder: set `--basetemp` on a real cluster."""
    pytest.importorskip("snakemake_executor_plugin_slurm")
    config = {"mnist": {"folder": str(tiny_mnist[0]), "checksums": tiny_mnist[1], "mirrors": []}, "device": "cpu"}
    local, cluster = Project(tmp_path / "local", config), Project(tmp_path / "cluster", config)
    smoke = "--configfile", "config/smoke.yaml"
    polling = "--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", 2
    output = cluster.run("--profile", "profiles/slurm", *polling, *smoke)
    assert "has been submitted with SLURM jobid" in output
    local.run("--cores", 2, *smoke)
    assert len(tables(local)) > 30
    assert tables(cluster) == tables(local)


def test_the_generic_profile_with_a_stand_in_for_qsub(tmp_path):
    local, cluster, qsub = Project(tmp_path / "local"), Project(tmp_path / "cluster"), tmp_path / "qsub"
    qsub.write_text('#!/bin/bash\necho "$*" >> submitted.txt\nbash "${@: -1}" > /dev/null 2>&1\necho 1\n')
    qsub.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    cluster.run("figures/fig10.pdf", "--profile", "profiles/cluster", "--seconds-between-status-checks", 1, env=path)
    local.run("figures/fig10.pdf", "--cores", 1)
    assert tables(cluster) == tables(local) != {}
    submitted = cluster.read("submitted.txt").decode().splitlines()
    assert len(submitted) == 2  # training, and the attack grouped with its evaluation
    assert all("ncpus=1:mem=2000mb:ngpus=0" in line for line in submitted)
