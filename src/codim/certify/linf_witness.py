"""The nearest known error under L∞ of a network with one hidden ReLU layer, and a cheap search for it."""

import numpy as np
from numpy.typing import NDArray

from codim.certify.linf_relaxation import Point
from codim.engines.linear_search import ROUNDING

_STEPS, _MOST_RIVALS = 60, 10
_PUSHES = 2.0 ** np.arange(-52, -9, 2)  # past the boundary, as shares of the step


class Witness:
    def __init__(self, point: Point) -> None:
        self.point = point
        self.error = np.full(len(point.x), np.nan)
        self.distance = np.inf  # to `error`, which lies a little past the boundary
        self.boundary = np.inf  # the distance at which a rival draws level on the way there
        self._rank = np.inf, True

    def offer(self, step: NDArray) -> bool:
        """Pull x + `step` (d,) back to the boundary if it is an error, and keep it if it is the nearest so far."""
        point, radius = self.point, np.abs(step).max()
        # A coordinate that the box has stopped need not retreat before the others have come down to it.
        stopped = (step <= (point.low - point.x) * (1 - 1e-12)) | (step >= (point.high - point.x) * (1 - 1e-12))
        step = np.where(stopped, np.sign(step) * radius, step)
        near, far = 0.0, 1 + 1e-9
        if not self._leads(self._point_after(far * step)).min() <= 0:
            return False
        if self._leads(point.x).min() <= 0:
            far = 0.0
        while far - near > 1e-9 * far and far > 1e-30:
            middle = (near + far) / 2
            near, far = (near, middle) if self._leads(self._point_after(middle * step)).min() <= 0 else (middle, far)
        errors = self._point_after(np.append(far + _PUSHES, far)[:, None] * step)
        leads, doubts = self._leads(errors), self._doubts(errors)
        ahead = (leads < -doubts).any(1)
        tied = not ahead.any()
        if tied and far > 0 and not (doubts[-1] < 1e-6 * point.leads)[leads[-1] <= 0].any():
            return False  # so far out that rounding alone can wipe out the lead
        rank = far * radius * (1 + 1e-7 * tied), tied  # of two errors equally near, take one with a rival ahead
        if rank >= self._rank:
            return False
        self._rank, self.boundary, self.error = rank, far * radius, errors[-1 if tied else ahead.argmax()]
        self.distance = np.abs(self.error - point.x).max()
        return True

    def descend(self, radius: float) -> None:
        """Sign-gradient descent on the likeliest rivals' leads, in balls that grow from `radius` until one errs."""
        point, network = self.point, self.point.network
        steepness = np.abs((point.a * np.where(point.z > 0, 1, 0.1)) @ network.w1).sum(1)
        rivals = np.argsort(point.leads / (steepness + 1e-100 * point.leads + 1e-300), kind="stable")[:_MOST_RIVALS]
        a, c, down, up = point.a[rivals], point.c[rivals], point.low - point.x, point.high - point.x
        steps, radii = np.zeros((len(a), len(point.x))), np.full((len(a), 1), radius)
        errors, nearest = steps.copy(), np.full(len(a), np.inf)
        hidden = point.z + np.zeros_like(a)
        for pace in np.geomspace(1, 0.01, _STEPS):
            # A softened kink lets units that are off pull too.
            slopes = 0.5 + np.arctan2(hidden, 0.05 * pace * radii * network.lengths) / np.pi
            steps -= pace * radii * np.sign((a * slopes) @ network.w1)
            steps = steps.clip(np.maximum(down, -radii), np.minimum(up, radii))
            hidden = point.z + steps @ network.w1.T
            wrong = c + (a * hidden.clip(0)).sum(1) <= 0
            nearer = wrong & (radii[:, 0] < nearest)
            errors[nearer], nearest[nearer] = steps[nearer], radii[nearer, 0]
            change = np.where(wrong, 1 / (1 + pace / 2), 1 + np.where(nearest < np.inf, pace, 1) / 2)
            grown = np.minimum(radii * change[:, None], 1.1 * nearest.min())
            steps, radii = steps * (grown / radii), grown
        for rival in np.argsort(nearest, kind="stable")[:2]:
            self.offer(errors[rival])

    def _point_after(self, steps: NDArray) -> NDArray:
        return np.minimum(np.maximum(self.point.x + steps, self.point.low), self.point.high)

    def _leads(self, points: NDArray) -> NDArray:
        """The true logit less each rival's (..., rivals)."""
        network = self.point.network
        return np.maximum(points @ network.w1.T + network.b1, 0) @ self.point.a.T + self.point.c

    def _doubts(self, points: NDArray) -> NDArray:
        """How far rounding could move the leads (m, rivals) at `points` (m, d)."""
        network, label = self.point.network, self.point.label
        noise = ROUNDING * (np.abs(points) @ network.sizes.T + np.abs(network.b1))
        noise *= points @ network.w1.T + network.b1 > -noise
        noise = noise @ np.abs(network.w2.T) + ROUNDING * np.abs(network.b2)
        return np.delete(noise + noise[:, [label]], label, 1)
