"""Jobs that fork from the warm process, under a stand-in for Snakemake that offers it and waits."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest

from codim.cache.digests import code_of
from codim.jobs.warm import FOLDER_VARIABLE, ONE_THREAD

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, every job starts cold"),
    pytest.mark.xdist_group("warm"),
]

OFFER = f"""
import os
from codim.jobs.warm import offer_warm_starts
offer_warm_starts(True)
print(os.environ["{FOLDER_VARIABLE}"], flush=True)
input()
"""
SCRIPT = """
import os, sys, time
import numpy as np
from codim.jobs.job import Job
def main(job):
    exec(compile(job.settings["do"], os.path.abspath(__file__), "exec"))
"""
# Python sees a signal that comes just as a sleep begins only when that sleep ends, so each sleep is short.
WAIT = "print(os.getpid(), flush=True); [time.sleep(0.01) for _ in range(6000)]"


class Run:
    def __init__(self, folder):
        self.folder, temporary = folder, folder / ("longer than any socket's address " * 5)
        temporary.mkdir()
        (folder / "probe.py").write_text(SCRIPT)
        self.environment = {**os.environ, **ONE_THREAD, "TMPDIR": str(temporary)}
        self.process = self._python("-c", OFFER, stdin=subprocess.PIPE, env=self.environment, start_new_session=True)
        self.private = Path(self.process.stdout.readline().strip())

    def _python(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, "-P", *arguments], cwd=self.folder, text=True, **pipes, **options)

    def start(self, do, device="cpu", code=None, **variables):
        job = {"output": "made.h5", "inputs": {}, "settings": {"do": do}, "hints": {"device": device}, "files": {}}
        planned = code_of(self.folder / "probe.py", frozenset()).meanings | (code or {})
        (self.folder / "job.json").write_text(json.dumps(job | {"code": planned}))
        environment = self.environment | {FOLDER_VARIABLE: str(self.private)} | variables
        with (self.folder / "job.json").open() as description:
            return self._python("-m", "codim.jobs", "probe.py", "probe.log", stdin=description, env=environment)

    def said(self, do, status=0, **options):
        client = self.start(do, **options)
        said = client.communicate(timeout=60)[0]
        assert client.returncode == status, said
        return said.splitlines()

    def warm(self):
        return psutil.Process(self.process.pid).children()


@contextmanager
def running(folder):
    run = Run(folder)
    with run.process:
        try:
            yield run
        finally:
            run.process.communicate("\n")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with running(tmp_path_factory.mktemp("warm")) as run:
        yield run


def ends(process):
    for _ in range(3000):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.slow
def test_nothing_starts_until_a_job_asks_and_nothing_is_left_after_the_run(tmp_path):
    with running(tmp_path) as run:
        assert not run.warm()
        assert run.private.stat().st_mode & 0o777 == 0o700
        parent = run.said("print(os.getppid())")[0]
        [warm] = run.warm()
        assert int(parent) == warm.pid
    assert not warm.is_running() and not run.private.exists()


def test_jobs_share_no_state(run):
    do = "print(np.random.rand(), hasattr(np, 'left'), os.getenv('LEFT')); np.left = os.environ['LEFT'] = '1'"
    first, second = (run.said(do)[0].split() for _ in range(2))
    assert first[0] != second[0]
    assert first[1:] == second[1:] == ["False", "None"]


@pytest.mark.slow
def test_a_job_has_its_own_temporary_folder(run, tmp_path):
    said = run.said("import tempfile; print(tempfile.gettempdir(), os.getppid())", TMPDIR=str(tmp_path))
    assert said[0] == f"{tmp_path} {run.warm()[0].pid}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "other", [{"OMP_NUM_THREADS": "2"}, {"device": "auto"}, {"LD_LIBRARY_PATH": "/x"}, {FOLDER_VARIABLE: "gone"}]
)
def test_other_jobs_start_cold(run, other):
    assert int(run.said("print(os.getppid())", **other)[0]) == os.getpid()


def test_modules_are_read_and_checked_in_each_job(run):
    module = run.folder / "mine.py"
    for value in "12":
        module.write_text(f"print({value})")
        assert run.said("import mine", code={"mine.py": None})[0] == value
    assert "mine.py changed after" in run.said("import mine", 1, code={"mine.py": "0" * 12})[0]
    assert "which its digest does not cover" in run.said("import codim.datasets.mnist", 1)[0]


@pytest.mark.slow
def test_a_file_that_a_users_module_leaves_open_is_written(run):
    (run.folder / "notes.py").write_text("notes = open('notes.txt', 'w')\nnotes.write('kept')")
    run.said("import notes", code={"notes.py": None})
    assert (run.folder / "notes.txt").read_text() == "kept"


@pytest.mark.slow
def test_a_library_that_one_job_loaded_is_ready_for_the_next(run):
    do = "print('jinja2' in sys.modules); import jinja2"
    assert [run.said(do)[0] for _ in range(2)] == ["False", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("do", "status", "message"),
    [
        ("1 / 0", 1, "ZeroDivisionError: division by zero"),
        ("print('bye'); sys.exit(3)", 3, "bye"),
        ("os.kill(os.getpid(), 9)", 137, "Error: the job was killed or ran out of memory"),
        ("os.kill(os.getpid(), 15)", 143, "Error: the job was ended by a signal"),
    ],
)
def test_a_failure_reaches_the_rule(run, do, status, message):
    assert run.said(do, status)[-1].startswith(message)


@pytest.mark.slow
def test_the_log_and_the_benchmark_describe_the_job_itself(run):
    run.said("np.ones(200 * 2**17)\nwhile time.process_time() < 0.5: pass")
    heavy = pd.read_csv(run.folder / "probe.tsv", sep="\t").iloc[0]
    assert heavy["max_rss"] > 200 and heavy["cpu_time"] >= 0.5
    line = run.said("pass")[-1]
    light = pd.read_csv(run.folder / "probe.tsv", sep="\t").iloc[0]
    assert light["max_rss"] < 200
    assert abs(int(line.split()[-2]) - light["max_rss"]) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_dies_with_its_client(run, how):
    with run.start(WAIT) as client:
        job = psutil.Process(int(client.stdout.readline()))
        client.send_signal(how)
        assert ends(job)


def test_a_job_tidies_up_after_ctrl_c(run):
    with run.start(f"try: {WAIT}\nfinally: time.sleep(0.2); print('tidied')") as client:
        for pid in (int(client.stdout.readline()), client.pid):
            os.kill(pid, signal.SIGINT)
        assert "tidied" in client.stdout.read().splitlines()
    assert client.returncode == 128 + signal.SIGINT


@pytest.mark.slow
def test_all_end_when_snakemake_is_killed(tmp_path):
    with running(tmp_path) as run, run.start(WAIT) as client:
        job, [warm] = psutil.Process(int(client.stdout.readline())), run.warm()
        run.process.kill()
        assert ends(job) and ends(warm) and client.wait() == 1
        assert not run.private.exists()


@pytest.mark.slow
def test_jobs_start_cold_once_the_warm_process_is_killed(tmp_path):
    with running(tmp_path) as run:
        run.said("pass")
        [warm] = run.warm()
        warm.kill()
        assert ends(warm)
        assert int(run.said("print(os.getppid())")[0]) == os.getpid()
