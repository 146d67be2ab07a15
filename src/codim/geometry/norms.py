"""The two norms that attacks and certificates measure in."""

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
