"""A network's decision boundary in planes through the origin."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from contourpy import contour_generator
from numpy.typing import NDArray

from codim.analysis.measurement import Measurement
from codim.attacks.manifold import worst_points
from codim.jobs.trial import Trial
from codim.models.classifier import Network
from codim.models.folding import fuse_batch_norm

_FARTHEST = 6.0  # the view's greatest half-side, in outer radii


def boundary_slices(trial: Trial, *, outer_radius: float, resolution: int, steps: int, step_size: float) -> Measurement:
    """The outline of the "inner" class in six planes, as a row per vertex. Only the final network has any.

    For each sphere, the planes are spanned by 0, 1 and 2 adversarial directions, and otherwise by random
    ones. An adversarial direction is that of the point where the manifold attack ends.
    """
    if not trial.facts.get("final", True) or trial.facts.get("statistics") == "running":
        return Measurement(pd.DataFrame())
    network, rng, tables = fuse_batch_norm(Network(trial.model)), np.random.default_rng([trial.seed, 3]), []
    for sphere, label, radius in (("outer", 1, outer_radius), ("inner", 0, 1.0)):
        random = rng.standard_normal((4, trial.x.shape[1]))
        random *= radius / np.linalg.norm(random, axis=1, keepdims=True)
        starts, labels = torch.from_numpy(random[2:]), torch.full((2,), label)
        worst = worst_points(network, starts, labels, steps=steps, step_size=step_size).cpu().numpy()
        spans = [np.concatenate([worst[:count], random[count:2]]) for count in range(3)]
        bases = [_orthonormal(span) for span in spans]
        extent = max(_extent(network, basis, outer_radius) for basis in bases)
        for count, basis in enumerate(bases):
            marked = pd.DataFrame(worst[:count] @ basis.T, columns=["u", "v"]).assign(kind="worst_point")
            marked["misclassified"] = (network.predict(worst[:count]) != label).astype(float)
            table = pd.concat([_outline(network, basis, extent, resolution), marked])
            tables.append(table.assign(sphere=sphere, adversarial_directions=count, extent=extent))
    return Measurement(pd.concat(tables))


def _orthonormal(span: NDArray) -> NDArray:
    """A basis (2, d) of the plane of `span` (2, d), whose first row keeps its direction."""
    basis, triangle = np.linalg.qr(span.T)
    return (basis * np.where(triangle.diagonal() < 0, -1, 1)).T


def _margins(network: Network, basis: NDArray, plane: NDArray) -> NDArray:
    """The outer class's lead (a, b) at the coordinates `plane` (a, b, 2), one row at a time for memory."""
    return np.array([network.scores(row @ basis).diff(dim=1)[:, 0].numpy() for row in plane])


def _extent(network: Network, basis: NDArray, outer_radius: float) -> float:
    """A half-side that shows both spheres and, where it is bounded, all of the inner class."""
    radii, angles = np.linspace(1, _FARTHEST, 41) * outer_radius, np.radians(np.arange(0, 360, 10))
    rays = np.stack([np.cos(angles), np.sin(angles)], 1)[:, None] * radii[:, None]
    return 1.2 * float(np.abs(rays[_margins(network, basis, rays) <= 0]).max(initial=outer_radius))


def _outline(network: Network, basis: NDArray, extent: float, resolution: int) -> pd.DataFrame:
    """Closed curves: anticlockwise about the inner class, and clockwise about holes in it."""
    side = np.linspace(-extent, extent, resolution)
    margins = _margins(network, basis, np.stack(np.meshgrid(side, side), -1))
    contours = contour_generator(side, side, margins, fill_type="OuterOffset")
    regions: Any = contours.filled(-np.inf, 0)
    curves = [curve for points, ends in zip(*regions, strict=True) for curve in np.split(points, ends[1:-1])]
    vertices = [(number, *vertex) for number, curve in enumerate(curves) for vertex in curve]
    return pd.DataFrame(np.reshape(vertices, (-1, 3)), columns=["curve", "u", "v"]).assign(kind="boundary")
