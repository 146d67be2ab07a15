"""Report how far a long call has got, and let Ctrl-C reach the threads that work on it."""

import logging
import time
from typing import Any

import numpy as np

logger = logging.getLogger("codim")

DONE, STOPPED = range(2)  # the entries of `Progress.state`
_QUIET_SECONDS, _LOG_SECONDS = 1.0, 15.0


class Progress:
    """A bar on a terminal, once the call has run for a second. If codim's logger is on, as in a job, log lines replace
    the bar, since they stay readable when jobs share a terminal or write to a file.

    Compiled kernels count their points in `state`, and return early once it says that the call was stopped.
    """

    def __init__(self, task: str, total: int, done: int = 0) -> None:
        self.task, self.total, self.done_before = task, total, done
        self.state = np.array([done, 0], np.int64)
        self.started = self.logged = time.monotonic()
        self._bar: Any = None

    def advance(self, count: int = 1) -> None:
        if self.state[STOPPED]:
            raise KeyboardInterrupt
        self.state[DONE] += count
        if (now := time.monotonic()) - self.started < _QUIET_SECONDS:
            return
        done = min(int(self.state[DONE]), self.total)
        if not logger.isEnabledFor(logging.INFO):
            self._draw(done)
        elif now - self.logged >= _LOG_SECONDS:
            self.logged = now
            left = (now - self.started) * (self.total - done) / max(1, done - self.done_before)
            logger.info("%s: %d of %d, about %.0f s left", self.task, done, self.total, left)

    def stop(self) -> None:
        self.state[STOPPED] = 1

    def _draw(self, done: int) -> None:
        if self._bar is None:
            from tqdm import tqdm  # a short call does without the import

            self._bar = tqdm(desc=self.task, total=self.total, initial=done, leave=False, disable=None, miniters=0)
        self._bar.update(done - self._bar.n)
        if done == self.total:
            self._bar.close()
