"""Theorem 12, measured: how 1-NN's boundary approaches the decision axis as the cover tightens."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.geometry.decision_axis import axis_crossings
from codim.geometry.manifolds import Circles, Planes
from codim.geometry.norms import check_positive, check_whole


def boundary_convergence(
    *, covers: Sequence[float] = (0.8, 0.4, 0.2, 0.1, 0.05), probes: int = 2000, seed: int = 0
) -> pd.DataFrame:
    """Measure how near 1-NN's boundary is to the L2 decision axis, on ever denser samples of Circles and Planes.

    The two classes' samples are staggered, since aligned ones hide the error (Theorem 12).

    Args:
        covers: The values of δ for which the samples are a δ-cover.
        probes, seed: The number of random shortest segments between the classes on which the boundary is found, and
            their seed. The decision axis crosses each at its midpoint.

    Returns:
        A DataFrame with the columns `dataset`, `cover`, `samples`, `mean_distance` and `max_distance`.
    """
    check_whole("probes", probes)
    rows = []
    for dataset, setting in (("circles", _circles), ("planes", _planes)):
        for cover in covers:
            check_positive(cover=cover)
            x, y, starts, ends = setting(cover, probes, seed)
            distances = np.linalg.norm(axis_crossings(x, y, starts, ends) - (starts + ends) / 2, axis=1)
            rows.append((dataset, cover, len(x), distances.mean(), distances.max()))
    return pd.DataFrame(rows, columns=["dataset", "cover", "samples", "mean_distance", "max_distance"])


def _circles(cover: float, probes: int, seed: int) -> tuple[NDArray, ...]:
    circles = Circles()
    rings = []
    for label, radius in enumerate(circles.radii):
        count = math.ceil(math.pi / (2 * math.asin(min(cover / (2 * radius), 1))))
        angles = 2 * np.pi * (np.arange(count) + label / 2) / count
        rings.append(radius * np.column_stack([np.cos(angles), np.sin(angles)]))
    labels = np.repeat([0, 1], [len(ring) for ring in rings])
    starts = circles.sample(probes, seed)[0][:probes].astype(float)
    return np.concatenate(rings), labels, starts, starts * circles.radii[1] / circles.radii[0]


def _planes(cover: float, probes: int, seed: int) -> tuple[NDArray, ...]:
    planes = Planes()
    starts = planes.sample(probes, seed)[0][:probes].astype(float)
    return *planes.grid(cover, staggered=True), starts, np.add(starts, [0, 0, planes.gap])
