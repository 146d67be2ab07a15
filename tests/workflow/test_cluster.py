"""The cluster profiles give the tables that a local run gives."""

import os
import re
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from project import ROOT, TINY, Project

pytestmark = pytest.mark.slow


def tables(project):
    return {path.name: path.read_bytes() for path in project.folder.glob("figures/**/*.csv")}


@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs SLURM")
@pytest.mark.xdist_group("smoke")
def test_the_smoke_dag_on_slurm(tmp_path, smoke_config, smoke_project):
    """The compute nodes must see pytest's temporary folder: set `--basetemp` on a real cluster."""
    labels = np.arange(60) % 2
    points = np.random.default_rng(0).normal(size=(60, 3)) + 4 * labels[:, None]
    pd.DataFrame(points, columns=list("abc")).assign(kind=labels).to_csv(tmp_path / "my data.csv", index=False)
    studies = {"studies": {"tiny": {"data": str(tmp_path / "my data.csv"), "label": "kind", "points": 10}}}
    local, cluster = (Project(tmp_path / name, smoke_config | studies) for name in ("local", "cluster"))
    local.with_results_of(smoke_project)
    smoke = "all", "studies", "--configfile", "config/smoke.yaml"
    polling = "--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", 2
    # At this scale every job is short, and each submission costs two starts of Snakemake.
    bundles = "--group-components", "short_train=30", "short_score=30", "score=30"
    output = cluster.run(*smoke, "--profile", "profiles/slurm", *polling, *bundles)
    assert 0 < output.count("has been submitted with SLURM jobid") < 20
    assert cluster.read("figures/studies/tiny/summary.txt")
    local.run(*smoke, "--cores", 2)
    assert len(tables(local)) > 30
    assert tables(cluster) == tables(local)


QSUB = """#!/bin/bash
echo "$*" >> submitted.txt
job=$(wc -l < submitted.txt)
( ACTION ) > /dev/null 2>&1
printf 'job_state = STATE\\nExit_status = %s\\n' $? > job$job.txt
echo $job
"""


def with_qsub(folder, action, state="F"):
    """An environment whose `qsub` records its arguments and does `action`, and whose `qstat` tells how that ended."""
    (folder / "qsub").write_text(QSUB.replace("ACTION", action).replace("STATE", state))
    (folder / "qstat").write_text('#!/bin/bash\ncat "job${@: -1}.txt"')
    for name in ("qsub", "qstat"):
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("profile", ["slurm", "cluster"])
def test_short_jobs_are_bundled_and_the_others_are_not(tmp_path, profile):
    project = Project(tmp_path, TINY | {"seeds_per_job": 1, "figures": ["fig10"]})
    for device, bundles in (("cpu", 1), ("cuda", 0)):
        plan = project.run("models", "--dry-run", "--profile", f"profiles/{profile}", "--config", f"device={device}")
        assert len(re.findall("rule train:", plan)) == 2
        assert plan.count("Group job short_train") == bundles


def test_gpu_jobs_do_not_wait_for_each_other(tmp_path):
    project = Project(tmp_path, TINY | {"seeds_per_job": 1, "figures": ["fig10"], "device": "cuda"})
    (submitted := tmp_path / "submitted.txt").touch()
    never_runs = with_qsub(tmp_path, "true", "Q")
    process = project.start("models", "--profile", "profiles/cluster", env=never_runs, start_new_session=True)
    deadline = time.monotonic() + 60
    while submitted.read_text().count("ngpus=1") < 2 and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGKILL)
    output = process.communicate()[0]
    assert submitted.read_text().count("ngpus=1") == 2, output


def test_the_generic_profile_with_a_stand_in_for_qsub(tmp_path):
    local, cluster = Project(tmp_path / "local"), Project(tmp_path / "cluster")
    path = with_qsub(tmp_path, 'bash "${@: -1}"')
    cluster.run("figures/fig10.pdf", "--profile", "profiles/cluster", "--seconds-between-status-checks", 1, env=path)
    local.run("figures/fig10.pdf", "--cores", 1)
    assert tables(cluster) == tables(local) != {}
    submitted = cluster.read("submitted.txt").decode().splitlines()
    assert len(submitted) == 2  # training, and then the attack and the evaluations in one bundle
    assert "ncpus=1:mem=1200mb -l" in submitted[0] and "ncpus=2:mem=2400mb -l" in submitted[1]


def test_a_users_own_rule_is_submitted_without_naming_resources(tmp_path):
    project = Project(tmp_path / "cluster")
    with (project.folder / "Snakefile").open("a") as file:
        file.write('\nrule mine:\n    output: "mine.txt"\n    shell: "touch {output}"\n')
    path = with_qsub(tmp_path, 'bash "${@: -1}"')
    project.run("mine.txt", "--profile", "profiles/cluster", "--seconds-between-status-checks", 1, env=path)
    assert re.search(r"select=1:ncpus=1:mem=\d+mb -l walltime=3600 ", project.read("submitted.txt").decode())


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_job_that_the_scheduler_kills_is_retried_with_more(tmp_path, forgotten):
    project = Project(tmp_path / "cluster", TINY | {"figures": ["fig10"]})
    path = with_qsub(tmp_path, 'if [ $job = 1 ]; then timeout -s KILL 2 bash "${@: -1}"; else bash "${@: -1}"; fi')
    if forgotten:
        (tmp_path / "qstat").write_text("#!/bin/bash\necho qstat: Unknown Job Id; exit 153")
    waits = "--seconds-between-status-checks", 1, "--latency-wait", 1
    project.run("models", "--profile", "profiles/cluster", *waits, env=path)
    assert re.findall(r"mem=(\d+)", project.read("submitted.txt").decode()) == ["1200", "2400"]
    assert len(list(project.folder.glob("data/models/*.h5"))) == 1


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_documented_commands_for_other_schedulers(tmp_path, gpus):
    for name, answer in (("qsub", "7"), ("bsub", "Job <7> is submitted to queue <q1>.")):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$*" > {tmp_path}/{name}.txt\necho "{answer}"')
        (tmp_path / name).chmod(0o755)
    resources = SimpleNamespace(mem_mb=4000, runtime=30, gpu=gpus)
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S):
        command = yaml.safe_load(block)["cluster-generic-submit-cmd"].format(threads=2, resources=resources)
        assert subprocess.check_output(f"PATH={tmp_path}:$PATH; {command} job.sh", shell=True) == b"7\n"
    sge, lsf = ((tmp_path / f"{name}.txt").read_text() for name in ("qsub", "bsub"))
    assert sge.endswith("mem_free=2000M,h_rt=0:30:0" + " -l gpu=1" * gpus + " job.sh\n")
    assert lsf.endswith("-R span[hosts=1] -M 4000MB -W 30" + " -gpu num=1" * gpus + " job.sh\n")
