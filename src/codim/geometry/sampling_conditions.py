"""Theorems 3, 4 and 11: the coarsest δ-cover that guarantees a correct ε-tube.

At exactly this δ, 1-NN may meet a tie. The reach, the cover, the attack and 1-NN must share one norm.
"""

import math

from codim.geometry.norms import NormLike, as_exponent, check_below_reach, check_whole


def grid_side(dimension: int, cover: float, half_side: float = 10.0) -> int:
    """The number of points along each axis of the grid that is a δ-cover of a cube, for δ = `cover`."""
    spacing = 2 * cover / math.sqrt(dimension)
    return math.ceil(2 * half_side / spacing)


def nearest_neighbor_cover(reach: float, eps: float, *, noise: float = 0.0, norm: NormLike = 2) -> float:
    """The largest δ at which 1-NN, trained on any δ-cover, is sure to be robust to changes of length `eps`.

    It is 2(reach − eps) − noise, where the samples may lie up to `noise` off the manifold (Theorems 3.1 and 11). The
    reach, the cover, the attack and 1-NN must all use the same `norm`, which is any p ≥ 1 or "inf".
    """
    cover = 2 * ball_learner_cover(reach, eps, norm=norm) - noise
    check_below_reach("noise", noise, reach)
    if cover <= 0:
        raise ValueError(f"no cover is enough: noise must be below 2(reach − eps), not {noise}")
    return cover


def ball_learner_cover(reach: float, eps: float, *, norm: NormLike = 2) -> float:
    """The largest δ at which a ball learner, trained on any δ-cover, is sure to be robust to changes of length `eps`.

    It is reach − eps (Theorem 3.2). A ball learner is the paper's model of adversarial training: a classifier that is
    right within the distance `reach` of each training point, and may be wrong anywhere else.
    """
    as_exponent(norm)
    check_below_reach("eps", eps, reach)
    return reach - eps


def flat_nearest_neighbor_cover(reach: float, eps: float) -> float:
    """`nearest_neighbor_cover` for flat, parallel classes under L2, away from their edges.

    It is 2√(reach·(reach − eps)) (Theorem 4).
    """
    return 2 * math.sqrt(reach * ball_learner_cover(reach, eps))


def flat_ball_learner_cover(reach: float, eps: float) -> float:
    """`ball_learner_cover` for flat, parallel classes under L2, away from their edges.

    It is √(reach² − eps²) (Theorem 4).
    """
    return math.sqrt(ball_learner_cover(reach, eps) * (reach + eps))


def log_sample_ratio(dimension: int, reach: float, eps: float) -> float:
    """The log of how many times more samples a ball learner needs than 1-NN to be robust at `eps` (Equation 1).

    The classes are large, flat and parallel, have this `dimension`, and lie 2·`reach` apart.
    """
    check_whole("dimension", dimension)
    return dimension * math.log(flat_nearest_neighbor_cover(reach, eps) / flat_ball_learner_cover(reach, eps))
