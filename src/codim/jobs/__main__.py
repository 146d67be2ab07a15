"""`python -m codim.jobs SCRIPT [LOG] < JOB` runs the script's `main` on a job. No argument could hold the largest."""

# ruff: noqa: E402 (a process that hands its job over needs no more)
from codim.jobs.warm import hand_over

hand_over()

import gc
import logging
import runpy
import sys
import time
from pathlib import Path

from codim.cache.watch import Watch
from codim.jobs.warm import Usage

watch, started = Watch(), time.monotonic()
with watch.imports():
    from codim.errors import UserError
    from codim.jobs.job import Job
    from codim.progress import logger

    sys.path.append(str(Path.cwd()))  # for a user's own experiments
    try:
        job = Job.start(sys.stdin.read(), watch)
        logging.basicConfig(format=job.output.stem.replace("%", "%%") + ": %(message)s")
        logger.setLevel(logging.INFO)
        job.check_source(Path(sys.argv[1]), Path(sys.argv[1]).read_bytes())
        runpy.run_path(sys.argv[1])["main"](job)
    except UserError as error:  # the user can mend it, so it needs no traceback
        sys.exit(f"Error: {error}")
usage = Usage(started)
logger.info("wrote %s, in %.1f core-seconds and %d MB", job.output, usage.core_seconds, usage.peak_mb)
for log in sys.argv[2:]:
    usage.write_benchmark(Path(log).with_suffix(".tsv"))
gc.freeze()  # the job is over, and collecting torch's modules at exit would take a quarter of a short one's time
