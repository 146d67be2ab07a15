"""The warm process that a run's jobs fork from: its start, the handover of a job, and what the job took."""

import atexit
import fcntl
import gc
import json
import mmap
import os
import re
import resource
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

FOLDER_VARIABLE = "CODIM_WARM_FOLDER"
STARTED = b"+"
_SECONDS_TO_TIDY = 5


@contextmanager
def address_in(folder: str) -> Iterator[str]:
    """The socket's path by way of an open folder, since an address has at most 107 bytes."""
    opened = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{opened}/socket"
    finally:
        os.close(opened)


def circumstances() -> dict[str, Any]:
    """What decides which libraries a process finds, and how they set themselves up."""
    return {"python": [sys.executable, *sys.path], "folder": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109


def hand_over() -> None:
    """Exit as the job did. Return, with standard input unread, if no warm process takes it."""
    if not (folder := os.environ.pop(FOLDER_VARIABLE, None)):
        return
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with address_in(folder) as address:
                connection.connect(address)
            socket.send_fds(connection, [b"\n"], [0, 1, 2])
            connection.sendall(json.dumps({"arguments": sys.argv[1:], **circumstances()}).encode() + b"\n")
            if connection.recv(1) != STARTED:
                return
        except OSError:
            return
        try:
            said = connection.recv(16)
        except KeyboardInterrupt:  # Ctrl-C reaches the job too. It dies with this process, so let it tidy up first.
            connection.settimeout(_SECONDS_TO_TIDY)
            with suppress(OSError):
                connection.recv(16)
            sys.exit(128 + signal.SIGINT)
    if not said:
        sys.exit("Error: the process that starts this run's jobs was killed. Run the command again.")
    if (status := int(said)) < 0:
        cause = "was killed or ran out of memory" if -status == signal.SIGKILL else "was ended by a signal"
        print(f"Error: the job {cause} ({signal.strsignal(-status)}).", file=sys.stderr)
    sys.exit(128 - status if status < 0 else status)


_ANY = "numpy.random", "h5py", "importlib.metadata", "logging", "threadpoolctl"
_NETWORKS = "torch", "numba"
_DRAWING = "pandas", "seaborn", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"
_BY_STAGE = {"train": _NETWORKS, "attack": _NETWORKS, "evaluate": (*_NETWORKS, "pandas"), "figure": _DRAWING}
# Only some jobs need these. Torch's optimisers import the first.
_OTHERS = (
    *("torch._dynamo", "scipy.special", "scipy.spatial", "scipy.optimize", "scipy.integrate"),
    *("sklearn", "sklearn.ensemble", "sklearn.linear_model", "sklearn.pipeline", "jinja2"),
)
_ALL = tuple(dict.fromkeys((*_ANY, *_NETWORKS, *_DRAWING, *_OTHERS)))


class Libraries:
    """The libraries that a stage always needs, and those that one of its jobs has loaded before."""

    def __init__(self, stage: str) -> None:
        self.needed = mmap.mmap(-1, len(_ALL))  # a byte for each, in memory that the forked jobs share
        self.needed[:] = bytes(name in (*_ANY, *_BY_STAGE.get(stage, ())) for name in _ALL)

    def load(self) -> None:
        gc.disable()
        for name, needed in zip(_ALL, self.needed[:], strict=True):
            if needed and name not in sys.modules:
                library = import_module(name)
                if name == "numba":  # it sets itself up at its first call
                    library.njit(lambda: 0)()
        gc.freeze()  # or each job's collector would go through their objects, and so copy all their pages
        gc.enable()

    def note_loaded(self, inherited: set[str]) -> None:
        """Record, at a job's end, which libraries it loaded itself."""
        for index, name in enumerate(_ALL):
            if name in sys.modules and name not in inherited:
                self.needed[index] = True


def reseed() -> None:
    """Reseed NumPy and torch after a fork. Python and Numba do so themselves."""
    sys.modules["numpy.random"].seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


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


# `python -m codim.jobs.warm LISTENER` loads the libraries once, and forks for each job that is handed over.
#
# It runs no job's code itself, so each job starts from the same state, and imports codim and the user's modules anew.
# It ends, with its jobs, when its standard input closes.


# A shell or Snakemake sets these for each job, and no library is set up by them.
_PER_JOB = re.compile(r"_|SHLVL|(OLD)?PWD|PS\d|COLUMNS|LINES|BASH_FUNC_.*|TE?MP(DIR)?")
_libraries_of = cache(Libraries)


class WarmProcess:
    def __init__(self, listener: socket.socket) -> None:
        self.folder, self.listener = os.environ.pop(FOLDER_VARIABLE), listener
        self.own = _lasting_circumstances(circumstances())
        self.clients: dict[int, socket.socket] = {}  # by their jobs' process ids
        self.woken, self.waker = socket.socketpair()

    def serve(self) -> None:
        """Fork for each job that is handed over. This returns only in the forked job."""
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while 0 not in (ready := select.select([0, self.woken.fileno(), self.listener.fileno()], [], [])[0]):
            if self.woken.fileno() in ready:
                self.woken.recv(4096)
                self._report_ended()
            elif self._take(self.listener.accept()[0]):
                return
        for job in self.clients:
            os.kill(job, signal.SIGKILL)
            os.waitpid(job, 0)
        shutil.rmtree(self.folder, ignore_errors=True)  # Snakemake may have been killed
        os._exit(0)  # unloading the libraries would only take time

    def _report_ended(self) -> None:
        for job in list(self.clients):
            ended, status = os.waitpid(job, os.WNOHANG)
            if ended:
                with self.clients.pop(job) as client, suppress(OSError):
                    client.sendall(b"%d" % os.waitstatus_to_exitcode(status))

    def _take(self, client: socket.socket) -> bool:
        """Whether this process is now the client's job. One that is turned away runs its job itself."""
        streams = socket.recv_fds(client, 1, 3)[1]
        if request := self._accept_request(client, streams):
            libraries = _libraries_of(Path(request["arguments"][0]).stem)
            libraries.load()
            if not (job := os.fork()):
                self._become_job(client, streams, request)
                atexit.register(libraries.note_loaded, set(sys.modules))
                return True
            self.clients[job] = client
        else:
            client.close()
        for stream in streams:
            os.close(stream)
        return False

    def _accept_request(self, client: socket.socket, streams: list[int]) -> dict[str, Any] | None:
        """The client's request, if this process can run it.

        Another interpreter, thread count or variable needs its own libraries, and a GPU does not survive a fork.
        """
        with suppress(OSError, ValueError), client.makefile("rb") as lines:  # the client may have been killed
            request: dict[str, Any] = json.loads(lines.readline())
            hints = json.loads(os.pread(streams[0], os.fstat(streams[0]).st_size, 0))["hints"]
            if hints["device"] == "cpu" and _lasting_circumstances(request) == self.own:
                return request
        return None

    def _become_job(self, client: socket.socket, streams: list[int], request: dict[str, Any]) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (self.listener, self.woken, self.waker, *self.clients.values()):
            inherited.close()
        _die_with(client)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        sys.argv[1:] = request["arguments"]
        os.environ.update({name: value for name, value in request["environment"].items() if _PER_JOB.fullmatch(name)})
        tempfile.tempdir = None
        reseed()


def _lasting_circumstances(found: dict[str, Any]) -> tuple[Any, ...]:
    variables = {name: value for name, value in found["environment"].items() if not _PER_JOB.fullmatch(name)}
    return found["python"], found["folder"], variables


def _die_with(client: socket.socket) -> None:
    """End this process when the client's end closes. Linux then sends SIGIO, which stops even a compiled loop."""
    try:
        client.sendall(STARTED)
    except OSError:
        os._exit(1)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([client], [], [], 0)[0]:  # it has closed already
        os._exit(1)
    client.detach()  # it stays open for as long as the job runs


def main() -> None:
    done = False

    @atexit.register  # before the libraries register theirs, so it runs after them
    def leave_at_once() -> None:
        """Skip the libraries' teardown, which outlasts a short job. Only a user's code may leave a file open."""
        if done:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    try:
        WarmProcess(socket.socket(fileno=int(sys.argv[1]))).serve()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    done = not runpy.run_module("codim.jobs", run_name="__main__", alter_sys=True)["job"].runs_users_code


if __name__ == "__main__":
    main()
