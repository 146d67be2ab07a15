"""`python -m codim.jobs.warm LISTENER` loads the libraries once, and forks for each job that is handed over.

It runs no job's code itself, so each job starts from the same state, and imports codim and the user's modules anew.
It ends, with its jobs, when its standard input closes.
"""

import atexit
import fcntl
import json
import os
import re
import runpy
import select
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from codim.jobs.handover import FOLDER_VARIABLE, STARTED, circumstances
from codim.jobs.libraries import Libraries, reseed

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
