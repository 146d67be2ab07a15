"""The manifold attack of Adversarial Spheres: gradient ascent that keeps each point on its own sphere."""

import math
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from codim.engines.ascent import BAD_GRADIENT, Ascent, Ball, ascend, lengths
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Network, as_network, fuse_batch_norm
from codim.models.outputs import Logits, batch_size, check_labels, lead_of

_HALVINGS = 5
_LEAST_LEAD = 1e-4  # of a wrong logit over the true one, so that rounding does not undo an error


class OwnSphere(Ball):
    """An unlimited ball, narrowed to the sphere about the origin that its centre lies on."""

    def project(self, points: Tensor) -> Tensor:
        radius = lengths(self.centre)
        scale = radius / lengths(points)
        if self.box is None:
            return points * scale
        for halving in range(-3, 24):  # the nearest point within the box is a multiple, clipped
            scale *= 2 ** ((radius - lengths(self.clip_to_box(points * scale))).sign() / 2**halving)
        points = self.clip_to_box(points * scale)
        return points.where(torch.isclose(lengths(points), radius), self.centre)


class Errors(NamedTuple):
    """What `manifold_attack` found, as tensors.

    Attributes:
        points: (n, d) A misclassified point for each row where one was found, and otherwise the search's last point.
        found: (n,) Whether one was found.
    """

    points: Tensor
    found: Tensor


def manifold_attack(
    model: nn.Module,
    x: Tensor | ArrayLike,
    y: Tensor | ArrayLike,
    *,
    steps: int = 200,
    step_size: float = 0.02,
    bounds: Bounds = None,
    fixed: Any = None,
) -> Errors:
    """Search for a misclassified point that is as far from the origin as the point that the search starts from.

    On concentric spheres, such an error is itself a valid data point. The search climbs the loss along the sphere,
    stops at the first error, and cuts its last step back to the decision boundary. A nearer error may exist.

    Args:
        model: A torch module that scores the classes of a batch of points.
        x, y: The starting points (n, d), none of them at the origin, and their class numbers (n,).
        steps, step_size: The largest number of steps, and the L2 length of each.
        bounds, fixed: The range (low, high) that features stay in, and the features that never change.
    """
    if not (steps >= 1 and 0 < step_size < math.inf):
        raise ValueError(f"steps and step_size must be positive, not {steps} and {step_size}")
    network = as_network(model, x)
    with network.evaluating():
        given, (x, y) = x, network.checked(x, y)
        if x.ndim != 2 or (lengths(x) == 0).any():
            raise ValueError("x must be (n, d), with no row at the origin")
        if not len(x):
            return Errors(x, y.bool())
        network = fuse_batch_norm(network)
        check_labels(y, network.scores(x[:1]).shape[1])
        walker, size = _Walker(network, step_size, Threat.around(given, 2, bounds, fixed)), batch_size(x)
        parts = [walker.search(*batch, steps) for batch in zip(x.split(size), y.split(size), strict=True)]
    points, found = map(torch.cat, zip(*parts, strict=True))
    if not points.isfinite().all():
        raise ValueError(BAD_GRADIENT)
    return Errors(points, found)


def worst_points(network: Network, x: Tensor, y: Tensor, *, steps: int, step_size: float) -> Tensor:
    """Where the attack ends if it goes on past the first error, up to a local peak of the loss."""
    with network.evaluating():
        return _Walker(fuse_batch_norm(network), step_size, Threat(2)).walk(*network.checked(x, y), steps)[0]


class _Walker:
    def __init__(self, network: Network, step_size: float, threat: Threat) -> None:
        self.logits, self.step_size, self.threat = network.differentiable(checked=False), step_size, threat

    def walk(self, x: Tensor, y: Tensor, steps: int) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The points after `steps` steps, and the points and logits from which each step was taken."""
        trail = []

        def on_sphere(points: Tensor) -> Tensor:
            # The factor is 1, but it takes the radial part, which is most of it, out of the gradient.
            radii = lengths(points)
            logits = self.logits(points * (radii.detach() / radii))
            trail.append((points.detach(), logits.detach()))
            return logits

        logits, ascent = Logits(on_sphere, checked=False), Ascent(self.threat, steps, self.step_size)
        return ascend(logits, x, y, [math.inf], ascent, None, region=OwnSphere).points[0], trail

    def search(self, x: Tensor, y: Tensor, steps: int) -> Errors:
        points, found = x.clone(), torch.zeros_like(y, dtype=torch.bool)
        rows, current, labels = torch.arange(len(x), device=x.device), x, y
        # Finished points leave between rounds. That makes a GPU wait, so its rounds are longer.
        per_round = 1 if x.is_cpu else 8
        for done in range(0, steps + 1, per_round):
            current, trail = self.walk(current, labels, min(per_round, steps + 1 - done))
            visited, logits = zip(*trail, strict=True)
            if (errors := lead_of(torch.stack(logits), labels) < -_LEAST_LEAD).any():
                wrong, first = errors.max(0)
                points[rows[wrong]], found[rows[wrong]] = torch.stack(visited)[first[wrong], wrong], True
                rows, current, labels = rows[~wrong], current[~wrong], labels[~wrong]
                if not len(rows):
                    break
        points[rows] = current
        if found.any():
            points[found] = self._cut_back(x[found], y[found], points[found])
        return Errors(points, found)

    @torch.no_grad()
    def _cut_back(self, x: Tensor, y: Tensor, errors: Tensor) -> Tensor:
        """Move each error towards its start, by up to one step, as far as it stays an error."""
        sphere = OwnSphere(x, math.inf, self.threat)
        for halving in range(1, _HALVINGS + 1):
            share = (self.step_size / 2**halving / lengths(errors - x)).clamp_max_(1)
            nearer = sphere.project(errors.lerp(x, share))
            errors = torch.where(lead_of(self.logits(nearer), y)[:, None] < -_LEAST_LEAD, nearer, errors)
        return errors
