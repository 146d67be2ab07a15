"""The progress of an attack whose work is known only one stage ahead."""

from codim.progress import Progress

_TICKS = 10_000  # in a stage


class Stages:
    """Gives each of `count` stages an equal part of a `Progress`, and fills it as the model is asked about points."""

    def __init__(self, task: str, count: int) -> None:
        self.progress, self.count = Progress(task, count * _TICKS), count
        self.begun, self.ticks, self.asked, self.expected = 0, 0, 0, 0.0

    def begin(self, expected: float) -> None:
        """Start the next stage, which will ask about roughly this many points."""
        self._reach(self.begun)
        self.begun, self.asked, self.expected = self.begun + 1, 0, max(expected, 1)

    def ask(self, points: int) -> None:
        if self.begun:
            self.asked += points
            share = self.asked / self.expected
            # A stage slows down toward its end, so that it keeps moving if it runs over its estimate.
            self._reach(self.begun - 1 + (share if share < 0.5 else 1 - 0.25 / share))

    def finish(self) -> None:
        self._reach(self.count)

    def _reach(self, stage: float) -> None:
        if (ticks := int(stage * _TICKS)) > self.ticks:
            self.progress.advance(ticks - self.ticks)
            self.ticks = ticks
