"""Start the run's warm process when its first job asks for it, and end it with the run."""

import atexit
import gc
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from threading import Thread

from codim.jobs.handover import FOLDER_VARIABLE, address_in

# What a rule with one thread gives its job
_POOLS = "OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA"
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in _POOLS} | {"VECLIB_MAXIMUM_THREADS": "1"}


@cache
def offer_warm_starts(main: bool) -> None:
    """Offer warm starts to the jobs of Snakemake's `main` process. Only Linux's libraries survive a fork."""
    os.environ.pop(FOLDER_VARIABLE, None)  # a cluster job inherits it
    if not main or sys.platform != "linux":
        return
    folder = os.environ[FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="codim-")  # no other user can enter it
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(gc.freeze)  # collecting the plan at exit would delay the end, also after Ctrl-C
    listener = socket.socket(socket.AF_UNIX)
    with address_in(folder) as address:
        listener.bind(address)
    listener.listen()
    Thread(target=_start_when_asked, args=[listener], daemon=True).start()


def _start_when_asked(listener: socket.socket) -> None:
    with listener:
        select.select([listener], [], [])
        command = sys.executable, "-P", "-m", "codim.jobs.warm", str(listener.fileno())
        warm = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | ONE_THREAD, pass_fds=[listener.fileno()]
        )
        atexit.register(warm.communicate)  # closes its input, and waits
