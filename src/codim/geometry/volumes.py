"""How little of an ε-tube the balls around a sample fill (section 6, appendix F), and Theorem 9.

Volumes, shares and counts leave floating point's range in high dimension, so they come as natural logarithms.
A bound on a share is not capped: a positive logarithm means that it says nothing.
"""

import math

from codim.geometry.hypotheses import check_positive, check_radii, check_whole


def log_ball_volume(dimension: int, radius: float = 1.0) -> float:
    """The volume of an L2 ball in R^dimension."""
    check_whole("dimension", dimension)
    check_positive(radius=radius)
    return dimension * (math.log(math.pi) / 2 + math.log(radius)) - math.lgamma(dimension / 2 + 1)


def log_covered_share(
    dimension: int, codim: int, eps: float, *, samples: float, log_volume: float, medial_reach: float = math.inf
) -> float:
    """Theorem 5's upper bound on vol X^ε / vol M^ε (Equation 2).

    `log_volume` is that of the k-manifold, and `medial_reach` its distance to its medial axis (infinite for a
    flat). Negative curvature can break the bound slightly: see docs/theory.md.
    """
    check_whole("samples", samples)
    check_positive(eps=eps)
    if not eps <= medial_reach:
        raise ValueError(f"eps must be at most the medial reach, {medial_reach}, not {eps}")
    if not math.isfinite(log_volume):
        raise ValueError(f"log_volume must be finite, not {log_volume}")
    return math.log(samples) + _log_footprint(dimension, codim, eps) - log_volume


def log_grid_size(dimension: int, side: float, cover: float) -> float:
    """The number of points in a grid that δ-covers a k-cube, before rounding up: (√k·side / 2δ)^k."""
    check_whole("dimension", dimension)
    check_positive(side=side, cover=cover)
    return dimension * math.log(math.sqrt(dimension) * side / (2 * cover))


def log_grid_covered_share(dimension: int, codim: int) -> float:
    """Equation 7: an upper bound on the share of any k-cube's δ-tube that lies within δ of its grid."""
    return log_grid_size(dimension, 1.0, 1.0) + _log_footprint(dimension, codim, 1.0)


def log_tube_cover_size(dimension: int, codim: int, side: float, eps: float = 1.0) -> float:
    """Theorem 6: a lower bound on the number of ε-balls that cover a k-cube's ε-tube (Equation 8)."""
    check_positive(side=side, eps=eps)
    return dimension * math.log(side) - _log_footprint(dimension, codim, eps)


def log_sphere_tube_volume(ambient_dimension: int, eps: float) -> float:
    """Equation 12: the volume of the ε-tube of the unit sphere in R^d."""
    check_whole("ambient_dimension", ambient_dimension, 2)
    if not 0 < eps <= 1:
        raise ValueError(f"eps must be positive and at most the sphere's radius, 1, not {eps}")
    return _log_shell_volume(ambient_dimension, 1 + eps, 2 * eps)


def log_sphere_cover_size(ambient_dimension: int, eps: float) -> float:
    """A lower bound on the number of ε-balls that cover that tube: Equation 13, solved for n."""
    return log_sphere_tube_volume(ambient_dimension, eps) - log_ball_volume(ambient_dimension, eps)


def log_sphere_covered_share(ambient_dimension: int, eps: float, samples: float) -> float:
    """Equation 13: an upper bound on the share of that tube within ε of the samples."""
    check_whole("samples", samples)
    return math.log(samples) - log_sphere_cover_size(ambient_dimension, eps)


def best_accuracy(log_overlap: float, log_union: float) -> float:
    """Theorem 9: the best accuracy on two ε-tubes, from their overlap's and union's volumes (Equation 11)."""
    if not (log_overlap <= log_union and math.isfinite(log_union)):
        raise ValueError(f"log_union must be finite and at least log_overlap, {log_overlap}, not {log_union}")
    return 1 - math.exp(log_overlap - log_union) / 2


def best_accuracy_on_spheres(ambient_dimension: int, eps: float, radii: tuple[float, float] = (1.0, 3.0)) -> float:
    """Theorem 9 for the L2 tubes of two concentric spheres in R^d."""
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
