"""The whole cold Figure 10, beside another checkout's: `python benchmarks/figure10.py CHECKOUT [KEY=VALUE...]`.

The times are those of Snakemake and of every process under it, the warm process and its jobs included.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SMALL = "retrainings=1", "training={epochs: 1}", "evaluation={budgets: [0, 0.1]}"


def cold(checkout: Path, cores: int, config: list[str]) -> tuple[float, float, int]:
    """Seconds, core-seconds and the number of jobs, in an empty folder."""
    command = [sys.executable, "-m", "snakemake", "figures/fig10.pdf", "--cores", str(cores)]
    command += ["--snakefile", f"{checkout}/Snakefile", "--workflow-profile", f"{checkout}/profiles/default"]
    command += ["--config", *config] if config else []
    environment = os.environ | {"PYTHONPATH": f"{checkout}/src", "PYTHONDONTWRITEBYTECODE": ""}
    with TemporaryDirectory() as folder:
        shutil.copytree(checkout / "config", Path(folder, "config"))
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        core_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return seconds, core_seconds, len(list(Path(folder, "logs").rglob("*.log")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="such as one of an earlier release")
    parser.add_argument("config", nargs="*", help="settings for both, as Snakemake's --config takes them")
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    checkouts = {"This checkout": Path(__file__).resolve().parents[1], str(given.checkout): given.checkout.resolve()}
    for checkout in checkouts.values():  # compiles the kernels
        cold(checkout, given.cores, [*given.config, *SMALL])
    print("| Checkout | Seconds | Core-seconds | Jobs |\n|---|---|---|---|")
    times = []
    for name, checkout in checkouts.items():
        times.append(cold(checkout, given.cores, given.config))
        print("| {} | {:.1f} | {:.1f} | {} |".format(name, *times[-1]), flush=True)
    ours, theirs = times
    print(f"| Ratio | {theirs[0] / ours[0]:.2f}x | {theirs[1] / ours[1]:.2f}x | |")
