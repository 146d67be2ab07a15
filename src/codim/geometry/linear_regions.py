"""Section 7: how many flat pieces a robust boundary between concentric spheres needs."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.geometry.norms import check_below_reach, check_radii, check_whole
from codim.geometry.volumes import log_ball_volume


def segment_bound(eps: float, radii: tuple[float, float] = (1.0, 3.0)) -> float:
    """A lower bound on the sides of a polygon that separates two concentric circles and keeps `eps` away from both.

    It is π / arccos((r₁ + ε)/(r₂ − ε)), where r₁ and r₂ are the `radii` (section 7.1).
    """
    check_radii(radii)
    reach = (radii[1] - radii[0]) / 2
    check_below_reach("eps", eps, reach)
    # The half-angle form keeps its digits as the tubes close.
    return math.pi / (2 * math.asin(math.sqrt((reach - eps) / (radii[1] - eps))))


def minimal_polygon(eps: float, radii: tuple[float, float] = (1.0, 3.0)) -> NDArray:
    """The vertices (n, 2) of a polygon with the fewest sides that runs between two circles, over `eps` from both."""
    # Where the bound is a whole number, that many sides touch both tubes; rounding must not hide this.
    sides = math.floor(segment_bound(eps, radii) * (1 + 1e-12)) + 1
    # Leave as much room at the corners as at the middles of the sides.
    circumradius = sum(radii) / (1 + math.cos(math.pi / sides))
    angles = 2 * np.pi * np.arange(sides) / sides
    return circumradius * np.column_stack([np.sin(angles), np.cos(angles)])


def log_linear_regions(ambient_dimension: int, slack: float, radii: tuple[float, float] = (1.0, 3.0)) -> float:
    """The log of a lower bound on the linear regions that a ReLU network needs to be robust on two concentric spheres.

    The network must be right within reach − `slack` of both spheres, where the reach is half the gap between their
    `radii`. The smaller the slack, the more regions it needs (Theorem 7, Equation 10).
    """
    check_whole("ambient_dimension", ambient_dimension, 2)
    check_radii(radii)
    reach, middle = (radii[1] - radii[0]) / 2, sum(radii) / 2
    if not 0 <= slack <= reach:
        raise ValueError(f"slack must be between 0 and the reach, {reach:g}, not {slack}")
    if slack == 0:
        return math.inf
    log_axis_area = log_ball_volume(ambient_dimension, middle) + math.log(ambient_dimension / middle)
    return log_axis_area - log_ball_volume(ambient_dimension - 1, 2 * math.sqrt(slack * middle))
