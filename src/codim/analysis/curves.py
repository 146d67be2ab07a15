"""Robust accuracy against the budget, from each point's radius."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.certify.radius import Radius, beyond


class Curve(NamedTuple):
    """Marks, as (budgets, n), the points that no attack can fool, and those that none did."""

    proved: NDArray[np.bool_]
    unfooled: NDArray[np.bool_]

    @classmethod
    def of(cls, lower: NDArray, upper: NDArray, budgets: list[float]) -> Curve:
        return cls(beyond(lower, budgets), beyond(upper, budgets))

    @property
    def open(self) -> NDArray[np.bool_]:
        """Marks the points whose ends lie on both sides of the budget. With none, the two shares are the true one."""
        return self.unfooled & ~self.proved


def radius_curve(radius: Radius, budgets: list[float], kind: str, **columns: Any) -> pd.DataFrame:
    """Tabulate the curve. A `worst_case` one counts what no attack fooled, and any other only what is proved."""
    curve = Curve.of(radius.lower, radius.upper, budgets)
    shares: dict[str, Any] = {
        "kind": kind,
        "accuracy": (curve.unfooled if kind == "worst_case" else curve.proved).mean(1),
    }
    shares |= {"n_points": len(radius.lower), "n_open": (curve.open & ~radius.exact).sum(1)}
    return pd.DataFrame({"epsilon": budgets, **columns, **shares})
