"""How little of an ε-tube the balls around a sample fill (section 6, appendix F), and Theorem 9.

Volumes, shares and counts leave floating point's range in high dimension, so they come as natural logarithms.
A bound on a share is not capped: a positive logarithm means that it says nothing.
"""

import math

from codim.geometry.norms import check_positive, check_radii, check_whole


def log_ball_volume(dimension: int, radius: float = 1.0) -> float:
    """The volume of an L2 ball in R^dimension."""
    check_whole("dimension", dimension)
    check_positive(radius=radius)
    return dimension * (math.log(math.pi) / 2 + math.log(radius)) - math.lgamma(dimension / 2 + 1)


def log_covered_share(
    dimension: int, codim: int, eps: float, *, samples: float, log_volume: float, medial_reach: float = math.inf
) -> float:
    """The log of an upper bound on the share of a manifold's ε-tube that lies within `eps` of the training points.

    This is Theorem 5 (Equation 2). Negative curvature can break the bound slightly: see docs/theory.md.

    Args:
        dimension, codim: The manifold's dimension and codimension.
        samples: The number of training points.
        log_volume: The log of the manifold's own volume: its length, if it is a curve, or its area, if a surface.
        medial_reach: How far one can move off the manifold before two of its points are equally near. It is infinite
            for a flat manifold, and `eps` may not exceed it.
    """
    check_whole("samples", samples)
    check_positive(eps=eps)
    if not eps <= medial_reach:
        raise ValueError(f"eps must be at most the medial reach, {medial_reach}, not {eps}")
    if not math.isfinite(log_volume):
        raise ValueError(f"log_volume must be finite, not {log_volume}")
    return math.log(samples) + _log_footprint(dimension, codim, eps) - log_volume


def log_grid_size(dimension: int, side: float, cover: float) -> float:
    """The log of the number of points in a grid that is a δ-cover of a cube with this `side`, for δ = `cover`.

    In k dimensions the number is (√k·side / 2δ)^k, before rounding up.
    """
    check_whole("dimension", dimension)
    check_positive(side=side, cover=cover)
    return dimension * math.log(math.sqrt(dimension) * side / (2 * cover))


def log_grid_covered_share(dimension: int, codim: int) -> float:
    """The log of an upper bound on the share of a cube's δ-tube that lies within δ of a grid that δ-covers the cube.

    It depends on neither δ nor the cube's size, and it falls as `codim` grows (Equation 7).
    """
    return log_grid_size(dimension, 1.0, 1.0) + _log_footprint(dimension, codim, 1.0)


def log_tube_cover_size(dimension: int, codim: int, side: float, eps: float = 1.0) -> float:
    """The log of a lower bound on the number of balls of radius `eps` that it takes to fill a cube's ε-tube.

    The cube has this `dimension`, `codim` and `side` (Theorem 6, Equation 8).
    """
    check_positive(side=side, eps=eps)
    return dimension * math.log(side) - _log_footprint(dimension, codim, eps)


def log_sphere_tube_volume(ambient_dimension: int, eps: float) -> float:
    """The log of the volume of all points within `eps` of the unit sphere (Equation 12)."""
    check_whole("ambient_dimension", ambient_dimension, 2)
    if not 0 < eps <= 1:
        raise ValueError(f"eps must be positive and at most the sphere's radius, 1, not {eps}")
    return _log_shell_volume(ambient_dimension, 1 + eps, 2 * eps)


def log_sphere_cover_size(ambient_dimension: int, eps: float) -> float:
    """The log of a lower bound on the number of balls of radius `eps` that it takes to fill the unit sphere's ε-tube.

    This is Equation 13, solved for the number of samples.
    """
    return log_sphere_tube_volume(ambient_dimension, eps) - log_ball_volume(ambient_dimension, eps)


def log_sphere_covered_share(ambient_dimension: int, eps: float, samples: float) -> float:
    """The log of an upper bound on the share of the unit sphere's ε-tube that lies within `eps` of a training point.

    `samples` is the number of training points (Equation 13).
    """
    check_whole("samples", samples)
    return math.log(samples) - log_sphere_cover_size(ambient_dimension, eps)


def best_accuracy(log_overlap: float, log_union: float) -> float:
    """The best accuracy that any classifier can have on points drawn uniformly from two classes' overlapping ε-tubes.

    The arguments are the logs of the volumes of the tubes' overlap and union. In the overlap, either label is equally
    likely (Theorem 9, Equation 11).
    """
    if not (log_overlap <= log_union and math.isfinite(log_union)):
        raise ValueError(f"log_union must be finite and at least log_overlap, {log_overlap}, not {log_union}")
    return 1 - math.exp(log_overlap - log_union) / 2


def best_accuracy_on_spheres(ambient_dimension: int, eps: float, radii: tuple[float, float] = (1.0, 3.0)) -> float:
    """`best_accuracy` for the points within the L2 distance `eps` of two concentric spheres with these `radii`."""
    check_whole("ambient_dimension", ambient_dimension, 2)
    check_positive(eps=eps)
    check_radii(radii)
    inner, outer = radii
    gap = outer - inner
    if 2 * eps <= gap:
        return 1.0
    return best_accuracy(
        _log_shell_volume(ambient_dimension, inner + eps, 2 * eps - gap),
        _log_shell_volume(ambient_dimension, outer + eps, 2 * eps + gap),
    )


def _log_footprint(dimension: int, codim: int, eps: float) -> float:
    """The k-volume of flat whose ε-tube holds as much as one ε-ball (Equation 3 over Equation 4)."""
    check_whole("dimension", dimension)
    check_whole("codim", codim)
    return log_ball_volume(dimension + codim, eps) - log_ball_volume(codim, eps)


def _log_shell_volume(dimension: int, radius: float, depth: float) -> float:
    """The part of a ball within `depth` of its surface."""
    share = 1.0 if depth >= radius else -math.expm1(dimension * math.log1p(-depth / radius))
    return log_ball_volume(dimension, radius) + math.log(share)
