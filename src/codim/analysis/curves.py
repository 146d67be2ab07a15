"""Robust accuracy against the budget, from each point's radius."""

from typing import Any

import numpy as np
import pandas as pd

from codim.certify.radius import Radius


def radius_curve(radius: Radius, budgets: list[float], kind: str, **columns: Any) -> pd.DataFrame:
    """The share of points whose radius is beyond each budget. A tie is not.

    A `worst_case` curve takes the upper ends. Any other takes the lower, and so counts only what is proved.
    """
    beyond = (radius.upper if kind == "worst_case" else radius.lower) > np.array(budgets)[:, None] * (1 + 1e-6)
    shares = {"kind": kind, "accuracy": beyond.mean(1), "n_points": beyond.shape[1]}
    return pd.DataFrame({"epsilon": budgets, **columns, **shares})
