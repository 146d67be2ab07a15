"""Whole commands from cold, small and large, in core-seconds: `python benchmarks/commands.py`."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.datasets import load_digits, make_blobs

PROGRAMS = Path(sys.executable).parent
FIGURE = "snakemake", "figures/fig10.pdf", "--cores", "2", "--config"


def run(folder: Path, program: str, *arguments: str) -> tuple[float, float]:
    """Wall time, and the processor time of the command and all its jobs."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([PROGRAMS / program, *arguments], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def in_new_project(*command: str) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        run(Path(folder), "codim", "init", ".")
        return run(Path(folder), *command)


def report(task: str, ours: tuple[float, float], theirs: float | None = None) -> None:
    peer = f"{theirs:.0f} | {theirs / ours[1]:.1f}x" if theirs else " | "
    print(f"| {task} | {ours[0]:.1f} | {ours[1]:.1f} | {peer} |", flush=True)


def figure(codimension: int, retrainings: int, backend: str = "codim", training: str = "") -> tuple[float, float]:
    sizes = f"codimensions=[{codimension}]", f"retrainings={retrainings}"
    return in_new_project(
        *FIGURE, *sizes, f"training={{backend: {backend}, {training}}}", f"evaluation={{backend: {backend}}}"
    )


def study(label: str, table: pd.DataFrame) -> None:
    with TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "data.csv"), index=False)
        report(f"`codim study`, {label}", run(Path(folder), "codim", "study", "data.csv", "--label", "target"))


if __name__ == "__main__":
    figure(10, 1, training="epochs: 1")  # compiles the kernels
    print("| Command | Seconds | Core-seconds | Through cleverhans | Ratio |\n|---|---|---|---|---|")
    with TemporaryDirectory() as empty:
        report("`codim init`", run(Path(empty), "codim", "init", "."))
    report("A dry run of the whole DAG", in_new_project("snakemake", "--dry-run", "--cores", "2"))
    one, three = (figure(10, count, "cleverhans")[1] for count in (1, 3))
    report("Figure 10, codimension 10, 1 retraining", figure(10, 1), one)
    # Each of cleverhans's retrainings costs the same, and 200 would take an hour.
    report("the same, 200 retrainings (the peer is extrapolated)", figure(10, 200), one + 199 * (three - one) / 2)
    large = "hidden_units: 1000, epochs: 5"
    ours, theirs = (figure(5000, 1, backend, large) for backend in ("codim", "cleverhans"))
    report("the same, codimension 5000, 1000 hidden units, 1 retraining of 5 epochs", ours, theirs[1])
    study("digits, 1,797 rows", load_digits(as_frame=True).frame)
    x, y = make_blobs(18_000, 640, centers=10, random_state=0)
    study("18,000 rows of 640 columns, 10 classes", pd.DataFrame(x.round(3)).add_prefix("x").assign(target=y))
