"""One unit of work as a script receives it: JSON that names the files, settings and functions to use."""

import gc
import json
import logging
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from codim.errors import UserError
from codim.progress import logger


@dataclass(frozen=True)
class Job:
    """`settings` decide the result. `hints`, such as the device or a download mirror, do not."""

    output: Path
    inputs: dict[str, Path]
    settings: dict[str, Any]
    hints: dict[str, Any]

    def function(self, name: str) -> Callable[..., Any]:
        """The function that the setting `name` calls for, with its keywords bound."""
        function: Callable[..., Any] = _bound(self.settings[name])
        return function

    def provenance(self) -> dict[str, Any]:
        return {**self.settings, "inputs": {name: path.name for name, path in self.inputs.items()}}


def _bound(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"call", "with"}:
        return partial(resolve_name(value["call"]), **{k: _bound(v) for k, v in value["with"].items()})
    return value


@contextmanager
def current_job() -> Iterator[Job]:
    """The job on the command line. A fault that the user can mend ends it without a traceback."""
    given = json.loads(sys.argv[1])
    sys.path.append(str(Path.cwd()))  # for a user's own experiments
    inputs = {name: Path(path) for name, path in given["inputs"].items()}
    job = Job(Path(given["output"]), inputs, given["settings"], given["hints"])
    logging.basicConfig(format=job.output.stem.replace("%", "%%") + ": %(message)s")
    logger.setLevel(logging.INFO)
    gc.freeze()  # collecting torch's modules, now and at exit, costs a short job a fifth of its time
    try:
        yield job
    except UserError as error:
        sys.exit(f"Error: {error}")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    logger.info("wrote %s, in %.1f core-seconds and %d MB", job.output, time.process_time(), peak_mb)
    gc.freeze()
