"""Under Snakemake itself, jobs do fork from the warm process, and write what they would have written without it."""

import json
import os
import subprocess
import sys

import pandas as pd
import psutil
import pytest
from project import ROOT, TINY, Project

from codim.jobs.warm import ONE_THREAD

PROBE = """
def declare(config):
    from codim.plan.stages import Declaration, call
    return {"parent": Declaration("Its parent.", call("probe:draw"), tabulate=call("probe:parent"))}

def parent():
    import pandas, psutil
    found = psutil.Process().parent()
    return pandas.DataFrame({"process": [found.pid], "command": [" ".join(found.cmdline())]})

def draw(table):
    from codim.plots.style import panels
    return panels()[0]
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, every job starts cold")
def test_forked_jobs_write_the_same_bytes_as_cold_ones(tmp_path):
    project = Project(tmp_path, TINY | {"experiments": ["probe"]})
    (tmp_path / "probe.py").write_text(PROBE)
    long_unused = tmp_path / ".snakemake/jobs/old.json"
    long_unused.parent.mkdir(parents=True)
    long_unused.touch()
    os.utime(long_unused, (0, 0))
    project.run("figures/fig10.pdf", "figures/parent.pdf", "--cores", 1)
    parent = pd.read_csv(tmp_path / "figures/parent.csv").iloc[0]
    assert "codim.jobs.warm" in parent["command"]
    assert not psutil.pid_exists(int(parent["process"]))
    assert not long_unused.exists()

    environment = os.environ | ONE_THREAD
    logs = [log for stage in ("train", "attack", "evaluate") for log in tmp_path.glob(f"logs/{stage}/*.log")]
    assert len(logs) == 4
    for log in logs:
        [description] = (path.read_bytes() for path in tmp_path.glob(f".snakemake/jobs/{log.stem}.*.json"))
        output = tmp_path / json.loads(description)["output"]
        forked = output.read_bytes()
        output.unlink()
        command = [sys.executable, "-P", "-m", "codim.jobs", ROOT / f"workflow/scripts/{log.parent.name}.py"]
        subprocess.run(command, input=description, cwd=tmp_path, env=environment, check=True)
        assert output.read_bytes() == forked
