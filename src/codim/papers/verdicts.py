"""The papers' empirical claims, each judged from the figures' tables by a stated criterion."""

from collections.abc import Mapping

import pandas as pd

from codim.papers.geometry.boundaries import claims as boundaries
from codim.papers.geometry.circles import claims as angles
from codim.papers.geometry.mnist import claims as mnist
from codim.papers.geometry.planes import claims as synthetic
from codim.papers.spheres import claims as spheres

CLAIMS = [*synthetic.CLAIMS, *angles.CLAIMS, *mnist.CLAIMS, *boundaries.CLAIMS, *spheres.CLAIMS]
_SCALES = ("smoke", "shortened", "paper")


def judge_claims(tables: Mapping[str, pd.DataFrame], *, scales: Mapping[str, str]) -> pd.DataFrame:
    """A row for each claim whose tables are all there. Its `scale` is the least of theirs."""
    rows = []
    for claim in CLAIMS:
        if all(name in tables for name in claim.tables):
            scale = min((scales[name] for name in claim.tables), key=_SCALES.index)
            rows.append(claim.judge(tables, scale))
    return pd.DataFrame(rows, columns=None if rows else ["id", "source", "claim", "verdict", "scale"])
