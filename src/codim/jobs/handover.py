"""Hand this process's job over to the run's warm process, which has the libraries loaded, and wait for its end."""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
