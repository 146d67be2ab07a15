"""Progress as log lines, which stay readable when jobs share a terminal or write to a file."""

import logging
import time

logger = logging.getLogger("codim")


class Progress:
    """Logs the share done and the time left, at most once every `interval` seconds."""

    def __init__(self, task: str, total: int, done: int = 0, interval: float = 15.0) -> None:
        self.task, self.total, self.interval = task, total, interval
        self.done = self.done_before = done
        self.started = self.reported = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        if now - self.reported >= self.interval:
            self.reported = now
            left = (now - self.started) * (self.total - self.done) / (self.done - self.done_before)
            logger.info("%s: %d of %d, about %.0f s left", self.task, self.done, self.total, left)
