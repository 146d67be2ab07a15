"""First lower bounds on the distance to every training point's cell, from two matrix products."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from codim.neighbors.search import NeighborSearch


class FirstFloors:
    """Floors from bisectors: to reach a target t's cell, x must cross t's bisector with its nearest training point g.

    That takes at least (‖x − t‖² − ‖x − g‖²) / (2‖t − g‖_q), where q is the dual norm.
    """

    def __init__(self, search: NeighborSearch, low: NDArray, high: NDArray, norm: float) -> None:
        self._screen, self._low, self._high, self._norm = search.screen(), low, high, norm
        self._least, self._most = (search.points.min(axis=0).astype(float), search.points.max(axis=0).astype(float))

    def __call__(self, x: NDArray, nearest: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield, for each row of `x` (n, d) and its `nearest` training point (n, d), the floors (N,), and
        scores (N,) that order the training points roughly by their distance from it.
        """
        unit = self._screen.unit
        scores, shifts = self._screen.scores(x)
        shifts -= np.square((x - nearest) / unit).sum(axis=1)
        spans = self._l2_spans(nearest) if self._norm == 2 else self._l1_spans(x, nearest)
        for score, shift, span in zip(scores, shifts, spans, strict=True):
            floors = np.maximum(score + shift, 0)
            floors /= span
            floors *= unit / 2
            yield floors, score

    def _l2_spans(self, nearest: NDArray) -> Iterator[NDArray]:
        """Upper bounds on ‖t − g‖₂ / unit."""
        return (np.sqrt(shift - score) for score, shift in zip(*self._screen.upper_scores(nearest), strict=True))

    def _l1_spans(self, x: NDArray, nearest: NDArray) -> Iterator[NDArray]:
        """Upper bounds on ‖t − g‖₁ / unit, less the terms in which the box stops x from following t − g.

        Each term is convex in t, so it lies below its chord over the training set's range. The chords' sum
        is linear, and nearly tight for images, whose pixels are mostly at one end of that range.
        """
        at_least = (nearest - self._least) * (x > self._low)
        at_most = (self._most - nearest) * (x < self._high)
        scores, shifts = self._screen.linear_scores((at_most - at_least) / (self._most - self._least), self._least)
        shifts += at_least.sum(axis=1) / self._screen.unit
        return (shift - score for score, shift in zip(scores, shifts, strict=True))
