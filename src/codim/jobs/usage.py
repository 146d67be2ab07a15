"""What a job took. Snakemake's `benchmark:` sees only the processes under a rule's shell, and a forked job is none."""

import resource
import sys
import time
from datetime import timedelta
from pathlib import Path

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Usage:
    """The time, memory and disk traffic of this process and of those that it has waited for."""

    def __init__(self, started: float) -> None:
        both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        self.seconds = time.monotonic() - started
        self.core_seconds = sum(each.ru_utime + each.ru_stime for each in both)
        self.peak_mb = max(each.ru_maxrss for each in both) * _MAXRSS_BYTES / 2**20
        self.read_mb = sum(each.ru_inblock for each in both) * 512 / 2**20
        self.written_mb = sum(each.ru_oublock for each in both) * 512 / 2**20

    def write_benchmark(self, path: Path) -> None:
        """Write a table with the columns of Snakemake's benchmarks."""
        row = {
            "s": f"{self.seconds:.2f}",
            "h:m:s": str(timedelta(seconds=int(self.seconds))),
            "max_rss": f"{self.peak_mb:.2f}",
            **dict.fromkeys(("max_vms", "max_uss", "max_pss"), "NA"),
            "io_in": f"{self.read_mb:.2f}",
            "io_out": f"{self.written_mb:.2f}",
            "mean_load": f"{100 * self.core_seconds / self.seconds:.2f}",
            "cpu_time": f"{self.core_seconds:.2f}",
        }
        path.write_text("".join("\t".join(line) + "\n" for line in (row, row.values())))
