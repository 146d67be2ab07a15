"""Measures of Adversarial Spheres: error rates and distances, slices of the boundary, and half-spaces of real data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from contourpy import contour_generator
from numpy.typing import NDArray

from codim.analysis.intervals import mean_interval, share_interval
from codim.analysis.measurement import Examples, Measurement
from codim.attacks.manifold import worst_points
from codim.engines.stack import labeller
from codim.geometry.error_sets import cap_distance, error_coefficients, log_share, log_share_normal, nearest_errors
from codim.jobs.trial import Trial
from codim.models.classifier import Network, fuse_batch_norm
from codim.papers.spheres.data import generator_from, on_unit_sphere
from codim.papers.spheres.networks import QuadraticNetwork

SPHERES = ("inner", "outer")
_ALPHA_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)


def errors_on_spheres(
    trial: Trial,
    examples: Examples,
    *,
    outer_radius: float,
    test_points: int,
    final_test_points: int,
    enough_errors: int,
) -> Measurement:
    """A row per sphere. The counts of test points are for both together; the last snapshot has its own.

    A quadratic network's rows also have its αᵢ, and the exact rate and distance that follow from them.
    """
    network, points = fuse_batch_norm(Network(trial.model)), np.asarray(examples["points"][-1])
    found = network.predict(points) != trial.y
    per_point = {"distance": np.where(found, np.linalg.norm(points - trial.x, axis=1), np.nan)}
    per_sphere = (final_test_points if trial.facts.get("final") else test_points) // 2
    rows = []
    for label, radius in enumerate((1.0, outer_radius)):
        # Each snapshot has its own test points, so that their chance errors are independent.
        rng = np.random.default_rng([trial.seed, trial.facts.get("training_points", 0), label, 2])
        errors, tested = count_errors(network, trial.x.shape[1], radius, label, per_sphere, enough_errors, rng)
        distances = per_point["distance"][found & (trial.y == label)]
        rows.append(
            {"kind": "errors", "sphere": SPHERES[label], "radius": radius}
            | {"n_tested": tested, "n_errors": errors}
            | _interval_columns("error_rate", share_interval(errors, tested))
            | {"n_attacked": int(np.sum(trial.y == label)), "n_found": len(distances)}
            | _interval_columns("distance", mean_interval(distances))
        )
    if isinstance(network.model, QuadraticNetwork):
        per_point |= _add_exact_values(network.model, trial, rows, per_point["distance"])
    return Measurement(pd.DataFrame(rows), per_point)


def count_errors(
    network: Network, dimension: int, radius: float, label: int, most: int, enough: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Errors, and points tested, on `most` fresh points of one sphere or up to the error number `enough`.

    Stopping exactly at that error keeps Clopper and Pearson's interval valid.
    """
    generator = generator_from(rng, network.points([]).device)
    size = 1000 if generator.device.type == "cpu" else 25_000
    labels_of, errors = None, 0
    for tested in range(0, most, size):
        x = on_unit_sphere(min(size, most - tested), dimension, generator).mul_(radius)
        labels_of = labels_of or labeller(network, x)
        wrong = np.flatnonzero(labels_of(x) != label)
        if errors + len(wrong) >= enough:
            return enough, tested + int(wrong[enough - errors - 1]) + 1
        errors += len(wrong)
    return errors, most


def _add_exact_values(
    model: QuadraticNetwork, trial: Trial, rows: list[dict[str, Any]], attack_distances: NDArray
) -> dict[str, NDArray]:
    """Extend each sphere's row, and return the αᵢ and each point's exact distance."""
    alphas, axes = model.ellipsoid()
    exact = np.empty(len(trial.y))
    for label, row in enumerate(rows):
        c, own = error_coefficients(alphas, row["radius"], inner=label == 0), trial.y == label
        x = trial.x[own] @ axes
        exact[own] = np.linalg.norm(nearest_errors(c, x) - x, axis=1)
        both = own & np.isfinite(attack_distances + exact)
        row |= {
            "log10_error_exact": log_share(c) / math.log(10),
            "log10_error_normal": log_share_normal(c) / math.log(10),
            **_interval_columns("exact_distance", mean_interval(exact[own])),
            "looseness": attack_distances[both].sum() / exact[both].sum() if exact[both].any() else math.nan,
            "n_out_of_range": int(np.sum(c > 0)),
            **{f"alpha_p{level}": np.percentile(alphas, level) for level in _ALPHA_PERCENTILES},
        }
    return {"alpha": alphas, "exact_distance": exact}


def _interval_columns(name: str, interval: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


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


_BLOCK_ROWS = 5000
_LEAST_VARIANCE = 1e-10  # of the greatest; below it, a direction is rounding noise


def principal_half_spaces(trial: Trial, *, shares: Sequence[float]) -> Measurement:
    """A row per principal direction and share: the test points' mean distance to a half-space.

    The training points choose the direction, and the threshold beyond which that share of them lies. Of
    a direction's two ends, the one that is farther from them is taken. `cap_distance` is the bound at
    the test points' own share, for a sphere of the same dimension and total variance.
    """
    train, test = (x.reshape(len(x), -1) for x in (trial.dataset.x_train, trial.x))
    variances, directions = _principal_axes(train)
    radius, rows = float(np.sqrt(variances.sum())), []
    directions = directions[variances > _LEAST_VARIANCE * variances[0]].astype(np.float32)
    for index, (fitted, tested) in enumerate(zip(directions @ train.T, directions @ test.T, strict=True)):
        ends = {sign: np.quantile(sign * fitted, 1 - np.array(shares)) for sign in (1, -1)}
        for position, share in enumerate(shares):
            gaps = {sign: np.maximum(ends[sign][position] - sign * fitted, 0).mean() for sign in ends}
            sign = 1 if gaps[1] >= gaps[-1] else -1
            shortfall = ends[sign][position] - sign * tested
            distance, rate = mean_interval(np.maximum(shortfall, 0)), float(np.mean(shortfall < 0))
            rows.append(
                {"component": index + 1, "variance": variances[index], "share": share, "error_rate": rate}
                | {"distance": distance.value, "distance_low": distance.low, "distance_high": distance.high}
                | {"cap_distance": radius * cap_distance(train.shape[1], rate) if rate else np.nan}
            )
    shared = {"kind": "half_space", "dimension": train.shape[1], "radius": radius, "n_points": len(test)}
    return Measurement(pd.DataFrame(rows).assign(**shared))


def _principal_axes(x: NDArray) -> tuple[NDArray, NDArray]:
    """Falling variances (d,), and their directions (d, d) as rows."""
    mean = x.mean(0, dtype=float)
    centred = (x[first : first + _BLOCK_ROWS] - mean for first in range(0, len(x), _BLOCK_ROWS))
    variances, axes = np.linalg.eigh(sum(block.T @ block for block in centred) / len(x))
    return variances[::-1], axes.T[::-1]
