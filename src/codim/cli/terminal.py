"""Run Snakemake behind a progress bar, stop it at Ctrl-C, and turn its failure into one message."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import IO, Any

import psutil
from tqdm import tqdm

from codim.errors import UserError

_LOCKED = (
    "this folder is locked. If another Snakemake run is using it, wait for that. "
    "If none is, repeat this command with: -- --unlock"
)
_BAR = "{percentage:3.0f}%|{bar:20}| {n}/{total_fmt} jobs, {elapsed} {desc}"
_SECONDS_TO_TIDY = 0.2


@contextmanager
def progress_bar(task: str) -> Iterator[tqdm[Any]]:
    """Show a line on a terminal, whose clock runs even while nothing is reported."""
    with tqdm(desc=task, bar_format="{elapsed} {desc}", leave=False, disable=None, dynamic_ncols=True) as bar:
        ended = Event()

        def tick() -> None:
            while not ended.wait(0.5):
                bar.refresh()

        (clock := Thread(target=tick, daemon=True)).start()
        try:
            yield bar
        finally:
            ended.set()
            clock.join()


def run_aloud(command: list[str], environment: dict[str, str]) -> int:
    return _wait_for(subprocess.Popen(command, env=environment))


def run_quietly(command: list[str], environment: dict[str, str], log: Path) -> None:
    """Run Snakemake, and send all that it and its jobs say to `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with progress_bar("planning") as bar:
        pipe, merged = subprocess.PIPE, subprocess.STDOUT
        process = subprocess.Popen(command, stdout=pipe, stderr=merged, env=environment, errors="replace")
        (reader := Thread(target=_follow, args=[process.stdout, log, bar], daemon=True)).start()
        _wait_for(process)
        reader.join()
    if process.returncode:
        raise UserError(f"{_cause(log.read_text(encoding='utf-8'))}\nThe log is {log}")


def _follow(output: IO[str], log: Path, bar: tqdm[Any]) -> None:
    """Copy the output to `log`, and show on the bar the running jobs, or the progress that one last reported."""
    job, running = "", dict[str, str]()
    with output, log.open("w", buffering=1, encoding="utf-8") as file:
        for line in output:
            file.write(line)
            if total := re.fullmatch(r"total +(\d+)\n", line):
                bar.total, bar.bar_format = int(total[1]), _BAR
            elif done := re.search(r"^(\d+) of \d+ steps", line):
                bar.n = int(done[1])
            elif number := re.search(r"^ +jobid: (\d+)", line):
                job = number[1]
            elif named := re.search(r"^ +wildcards: name=(?:study-)?(.+?)(?:-[0-9a-f]{12})*$", line):
                running[job] = re.sub("^[0-9a-f]{12}$", "reading the data", named[1])
                bar.desc = ", ".join(running.values())
            elif ended := re.search(r"^Finished jobid: (\d+)", line):
                running.pop(ended[1], None)
                bar.desc = ", ".join(running.values())
            elif said := re.search(r"^.+-[0-9a-f]{12}: (.+ left)$", line):
                bar.desc = said[1]


def _wait_for(snakemake: subprocess.Popen[Any]) -> int:
    """Wait for Snakemake. At Ctrl-C kill its jobs, since native code does not heed it.

    Snakemake itself is only asked to end, so that it unlocks the folder and cancels its jobs on a cluster.
    """
    try:
        return snakemake.wait()
    except KeyboardInterrupt:
        jobs, deadline = _jobs_of(snakemake), time.monotonic() + _SECONDS_TO_TIDY
        snakemake.terminate()
        while snakemake.poll() is None:
            jobs |= _jobs_of(snakemake)
            if time.monotonic() > deadline:
                _kill(jobs)
            time.sleep(0.05)
        _kill(jobs)
        raise


def _jobs_of(snakemake: subprocess.Popen[Any]) -> set[psutil.Process]:
    """Snakemake's processes that run codim's jobs, and those that they have started."""
    jobs = set()
    with suppress(psutil.Error):
        for child in psutil.Process(snakemake.pid).children():
            with suppress(psutil.Error):
                if "-m codim.jobs" in " ".join(child.cmdline()):
                    jobs |= {child, *child.children(recursive=True)}
    return jobs


def _kill(jobs: set[psutil.Process]) -> None:
    for job in jobs:
        with suppress(psutil.Error):
            job.kill()


def _cause(said: str) -> str:
    if "LockException" in said:
        return _LOCKED
    failed = re.search(r"^Error in (?:rule|group).*?log: (\S+\.log)", said, re.MULTILINE | re.DOTALL)
    if failed:  # its own log has its message whole, unmixed with those of the jobs beside it
        said = Path(failed[1]).read_text(encoding="utf-8", errors="replace") if Path(failed[1]).exists() else ""
    if ours := re.search(r"^Error: (.*)", said, re.MULTILINE | re.DOTALL):
        return ours[1].strip()
    if failed and "Traceback" not in said:
        return "a job ended with no message, as one does that is killed or runs out of memory."
    raised = re.findall(r"^(?:[\w.]+(?:Error|Exception)\b.*?:|\S+: error:)\s.*", said, re.MULTILINE)
    return str(raised[-1] if raised else said.strip().rpartition("\n")[2])
