"""The paper's diagrams as tables of points and polylines, and its bounds as tables of base-10 logarithms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import Delaunay, Voronoi

from codim.geometry.decision_axis import axis_crossings, decision_axis, distance_to, reach, tube_boundary
from codim.geometry.linear_regions import minimal_polygon, segment_bound
from codim.geometry.manifolds import Circles, Planes
from codim.geometry.norms import check_below_reach, check_positive, check_whole
from codim.geometry.volumes import (
    log_grid_covered_share,
    log_grid_size,
    log_sphere_cover_size,
    log_sphere_covered_share,
    log_tube_cover_size,
)


def shape_table(elements: Mapping[str, Iterable[ArrayLike]], **columns: object) -> pd.DataFrame:
    """Rows of `columns`, element, part, x, y (and z), from each element's parts: arrays (m, 2) or (m, 3)."""
    frames = []
    for element, parts in elements.items():
        for part, points in enumerate(parts):
            coordinates = dict(zip("xyz", np.atleast_2d(np.asarray(points, float)).T, strict=False))
            frames.append(pd.DataFrame({**columns, "element": element, "part": part, **coordinates}))
    return pd.concat(frames, ignore_index=True)


def circle(radius: float, centre: ArrayLike = (0, 0), points: int = 181) -> NDArray:
    """A closed polyline (points, 2), anticlockwise from the right."""
    angles = np.linspace(0, 2 * np.pi, points)
    return np.asarray(centre) + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def close_polygon(vertices: ArrayLike) -> NDArray:
    """A polygon's vertices (n, 2), with the first repeated at the end."""
    return np.pad(np.asarray(vertices), ((0, 1), (0, 0)), mode="wrap")


def stack_classes(classes: list[NDArray]) -> tuple[NDArray, NDArray]:
    """Each class's points as one sample (n, d), and its labels (n,)."""
    return np.concatenate(classes), np.repeat(np.arange(len(classes)), [len(points) for points in classes])


def decision_axes(*, resolution: int = 200) -> pd.DataFrame:
    """Three pairs of curves, and the L2 decision axis traced between each."""
    unit = circle(1.0, points=721)
    arc = 1.6 * unit[: len(unit) // 2 + 1] - [0.8, 0.3]
    pairs = {
        "Equal circles": [circle(0.9, (side, 0), len(unit)) for side in (-1.6, 1.6)],
        "Circle in an ellipse": [circle(0.6, (-0.9, 0), len(unit)), unit * [2.6, 1.8]],
        "Interlocking arcs": [arc, -arc],
    }
    frames = []
    for panel, curves in pairs.items():
        axis = decision_axis(*stack_classes(curves), window=(-2.8, 2.8, -2.1, 2.1), resolution=resolution)
        frames.append(shape_table({"class_0": curves[:1], "class_1": curves[1:], "axis": axis}, panel=panel))
    return pd.concat(frames, ignore_index=True)


def nearest_neighbor_proof(*, eps: float = 0.45, cover: float = 0.8) -> pd.DataFrame:
    """The distances in Theorem 3's proof, for a query ε from one of two parabolas at their closest."""
    along = np.linspace(-4, 4, 1601)
    lower, upper = np.column_stack([along, -0.05 * along**2]), np.column_stack([along, 2 + 0.11 * along**2])
    x, y = stack_classes([lower, upper])
    check_below_reach("eps", eps, reach(x, y))
    check_positive(eps=eps, cover=cover)
    window = (-3.0, 3.0, -1.3, 3.0)

    foot, wrong = lower[distance_to(upper)(lower).argmin()], upper[distance_to(lower)(upper).argmin()]
    query = foot + eps * (wrong - foot) / np.linalg.norm(wrong - foot)
    crossing = axis_crossings(x, y, [query], [wrong])[0]

    # Samples 2δ apart along the curve, placed to leave the query's foot as far from them as a δ-cover can.
    length = np.append(0, np.linalg.norm(np.diff(lower, axis=0), axis=1).cumsum())
    marks = np.arange((length[-1] / 2 + cover) % (2 * cover), length[-1], 2 * cover)
    samples = np.column_stack([np.interp(marks, length, coordinate) for coordinate in lower.T])
    right = samples[samples[:, 0] > 0]
    if not len(right):
        raise ValueError(f"cover must leave a sample on the curve, not {cover}")

    return shape_table(
        {
            "class_0": [lower],
            "class_1": [upper],
            "axis": decision_axis(x, y, window=window),
            "tube": tube_boundary(lower, eps, window=window),
            "empty_ball": [circle(float(np.linalg.norm(wrong - query)), query)],
            "samples": [samples],
            "query": [query],
            "epsilon": [[foot, query]],
            "to_axis": [[query, crossing]],
            "from_axis": [[crossing, wrong]],
            "to_sample": [[query, right[0]]],
            "cover": [[foot, right[0]]],
        }
    )


def grid_cover(*, cover: float = 1.0, points_per_axis: int = 4) -> pd.DataFrame:
    """The grid that δ-covers a square, its δ-balls, and the points farthest from it (section 6)."""
    check_whole("points_per_axis", points_per_axis, 2)
    # Just short of whole cells, so that rounding adds no row.
    planes = Planes(half_side=points_per_axis * cover / np.sqrt(2) * (1 - 1e-9))
    samples, centres = (x[y == 0, :2] for x, y in (planes.grid(cover), planes.cell_centres(cover)))
    lattice = samples.reshape(points_per_axis, points_per_axis, 2)
    return shape_table(
        {
            "flat": [close_polygon(planes.half_side * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]))],
            "balls": [circle(cover, sample) for sample in samples],
            "grid": [*lattice[:, [0, -1]], *lattice.swapaxes(0, 1)[:, [0, -1]]],
            "samples": [samples],
            "farthest": [centres],
            "spacing": [[lattice[0, 0], lattice[1, 0]]],
            "cover": [[samples[-1], centres[-1]]],
        }
    )


def tube_lower_bound(*, radius: float = 1.0, side: float = 6.0, balls: int = 37) -> pd.DataFrame:
    """A segment's δ-tube, and some of the normal balls whose volumes Equation 6 adds up."""
    check_positive(radius=radius, side=side)
    check_whole("balls", balls, 2)
    ends = np.array([[-side / 2, 0], [side / 2, 0]])
    normal = radius * Planes(dimension=1).normal_space(ends[0])[0]
    width, height = side / 2 + 1.1 * radius, 1.1 * radius
    return shape_table(
        {
            "flat": [ends],
            "tube": tube_boundary(np.linspace(ends[0], ends[1], 1001), radius, window=(-width, width, -height, height)),
            "normal_balls": [[point - normal, point + normal] for point in np.linspace(ends[0], ends[1], balls)],
            "radius": [[ends[1], ends[1] + radius * np.sqrt([0.5, 0.5])]],
        }
    )


def separating_polygons(
    *, epsilons: Sequence[float] = (0.0, 0.5, 0.8, 0.9), radii: Sequence[float] = (1.0, 3.0)
) -> pd.DataFrame:
    """Two circles' tubes, the simplest polygon between them, and section 7.1's bound, for each ε."""
    inner, outer = radii
    frames = []
    for eps in epsilons:
        elements = {"polygon": [close_polygon(minimal_polygon(eps, (inner, outer)))]}
        for label, radius in enumerate(radii):
            elements[f"class_{label}"] = [circle(radius)]
            elements[f"tube_{label}"] = [circle(radius + eps), circle(max(radius - eps, 0))]
        frames.append(shape_table(elements, epsilon=eps, bound=segment_bound(eps, (inner, outer))))
    return pd.concat(frames, ignore_index=True)


def synthetic_datasets(*, samples: int = 1000, cover: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """Circles with `samples` points a class, and Planes' δ-cover and test points, in codimension 1."""
    sets = {
        ("circles", "train"): Circles().sample(samples, seed),
        ("planes", "train"): Planes().grid(cover),
        ("planes", "test"): Planes().cell_centres(cover),
    }
    frames = [
        shape_table({f"class_{label}": [x[y == label]] for label in (0, 1)}, dataset=dataset, split=split)
        for (dataset, split), (x, y) in sets.items()
    ]
    return pd.concat(frames, ignore_index=True)


def voronoi_and_delaunay(*, points: int = 18, seed: int = 0) -> pd.DataFrame:
    """Random sites within the unit square, their Voronoi and Delaunay edges, and one empty circumcircle."""
    check_whole("points", points, 3)
    generator = np.random.default_rng(seed)
    # A disc's hull leaves fewer slivers than a square's, and the best of a few draws keeps sites apart.
    lengths, angles = generator.random((2, points, 6))
    draws = 0.5 + np.sqrt(lengths)[..., None] / 2 * np.dstack([f(2 * np.pi * angles) for f in (np.cos, np.sin)])
    sites = draws[0, :1]
    for candidates in draws[1:]:
        sites = np.vstack([sites, candidates[distance_to(sites)(candidates).argmax()]])

    # Distant extra sites close the unbounded cells, well outside the square.
    voronoi = Voronoi(np.concatenate([sites, circle(10.0, (0.5, 0.5), 5)[:-1]]))
    ridges = np.array(voronoi.ridge_vertices)[(voronoi.ridge_points < points).all(axis=1)]
    triangles = Delaunay(sites).simplices
    edges = np.unique(np.sort(triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0)

    centre = voronoi.vertices[np.linalg.norm(voronoi.vertices - 0.5, axis=1).argmin()]
    return shape_table(
        {
            "samples": [sites],
            "voronoi": voronoi.vertices[ridges],
            "delaunay": sites[edges],
            "empty_ball": [circle(distance_to(sites)([centre])[0], centre)],
            "centre": [centre],
        }
    )


def flat_bounds(*, dimensions: Sequence[int] = (2, 5, 10), max_codim: int = 10_000, side: float = 20.0) -> pd.DataFrame:
    """Equation 7, a k-cube's 1-cover and Theorem 6, by dimension and codimension."""
    check_whole("max_codim", max_codim)
    codims = np.unique(np.geomspace(1, max_codim, 120).round().astype(int)).tolist()
    rows = [
        (quantity, dimension, codim, log_value / math.log(10))
        for dimension, codim in product(dimensions, codims)
        for quantity, log_value in (
            ("covered_share", log_grid_covered_share(dimension, codim)),
            ("samples_for_flat", log_grid_size(dimension, side, 1.0)),
            ("samples_for_tube", log_tube_cover_size(dimension, codim, side)),
        )
    ]
    return pd.DataFrame(rows, columns=["quantity", "dimension", "codim", "log10_value"]).assign(side=side)


def sphere_bounds(
    *,
    epsilons: Sequence[float] = (0.1, 0.25, 0.5, 1.0),
    sample_counts: Sequence[float] = (1e3, 1e6, 1e9, 1e12),
    max_dimension: int = 50,
) -> pd.DataFrame:
    """Equation 13 on the unit sphere in R^d, three ways.

    They are the covered share for each ε with the most samples, the share for each count at the largest ε,
    and the samples that each ε needs.
    """
    check_whole("max_dimension", max_dimension, 2)
    shares = [("share_by_epsilon", eps, max(sample_counts)) for eps in epsilons]
    shares += [("share_by_samples", max(epsilons), count) for count in sample_counts]
    rows = []
    for d in range(2, max_dimension + 1):
        rows += [(name, eps, count, d, log_sphere_covered_share(d, eps, count)) for name, eps, count in shares]
        rows += [("samples_for_tube", eps, math.nan, d, log_sphere_cover_size(d, eps)) for eps in epsilons]
    table = pd.DataFrame(rows, columns=["quantity", "epsilon", "samples", "ambient_dimension", "log10_value"])
    return table.assign(log10_value=table["log10_value"] / math.log(10))
