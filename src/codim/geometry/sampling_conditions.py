"""Theorems 3, 4 and 11: the coarsest δ-cover that guarantees a correct ε-tube.

At exactly this δ, 1-NN may meet a tie. The reach, the cover, the attack and 1-NN must share one norm.
"""

import math

from codim.geometry.hypotheses import as_exponent, check_below_reach, check_whole
from codim.geometry.norms import NormLike


def nearest_neighbor_cover(reach: float, eps: float, *, noise: float = 0.0, norm: NormLike = 2) -> float:
    """2(reach − ε) − τ, for 1-NN on samples up to `noise` = τ off the manifold (Theorems 3.1 and 11)."""
    cover = 2 * ball_learner_cover(reach, eps, norm=norm) - noise
    check_below_reach("noise", noise, reach)
    if cover <= 0:
        raise ValueError(f"no cover is enough: noise must be below 2(reach − eps), not {noise}")
    return cover


def ball_learner_cover(reach: float, eps: float, *, norm: NormLike = 2) -> float:
    """reach − ε, for a learner that is right within the reach of each sample (Theorem 3.2)."""
    as_exponent(norm)
    check_below_reach("eps", eps, reach)
    return reach - eps


def flat_nearest_neighbor_cover(reach: float, eps: float) -> float:
    """2√(reach·(reach − ε)), for 1-NN on parallel flats under L2, away from their edges (Theorem 4)."""
    return 2 * math.sqrt(reach * ball_learner_cover(reach, eps))


def flat_ball_learner_cover(reach: float, eps: float) -> float:
    """√(reach² − ε²), for the ball learner on parallel flats under L2, away from their edges (Theorem 4)."""
    return math.sqrt(ball_learner_cover(reach, eps) * (reach + eps))


def log_sample_ratio(dimension: int, reach: float, eps: float) -> float:
    """The log of the ratio of the ball learner's samples to 1-NN's, on large k-flats (Equation 1)."""
    check_whole("dimension", dimension)
    return dimension * math.log(flat_nearest_neighbor_cover(reach, eps) / flat_ball_learner_cover(reach, eps))
