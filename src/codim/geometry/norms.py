"""Norms, and the checks that refuse arguments outside a theorem's hypotheses. NaN fails every check."""

import math
from typing import Literal

NormLike = float | Literal["2", "inf"]


def as_norm(norm: NormLike) -> float:
    """The exponent p of a norm given as 2 or "inf"."""
    if norm in (2, "2"):
        return 2.0
    if norm in (math.inf, "inf"):
        return math.inf
    raise ValueError(f'norm must be 2 or "inf", not {norm!r}')


def dual(norm: NormLike) -> float:
    """The exponent q with 1/p + 1/q = 1."""
    return 2.0 if as_norm(norm) == 2 else 1.0


def check_whole(name: str, value: float, least: int = 1) -> None:
    if not (least <= value < math.inf and value == int(value)):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value}")


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {value}")


def check_radii(radii: tuple[float, float]) -> None:
    if len(radii) != 2 or not 0 < radii[0] < radii[1] < math.inf:
        raise ValueError(f"radii must be two rising positive numbers, not {radii}")


def check_below_reach(name: str, value: float, reach: float) -> None:
    check_positive(reach=reach)
    if not 0 <= value < reach:
        raise ValueError(f"{name} must be at least 0 and below the reach, {reach:g}, not {value}")


def as_exponent(norm: NormLike) -> float:
    """The exponent p of any p-norm, given as a number or "inf"."""
    if not float(norm) >= 1:
        raise ValueError(f"norm must be at least 1, or the triangle inequality fails, not {norm!r}")
    return float(norm)
