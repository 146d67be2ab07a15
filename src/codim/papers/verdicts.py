"""The papers' empirical claims and our own checks, each judged from the figures' tables by a stated criterion."""

from collections.abc import Mapping

import pandas as pd

from codim.papers.claim import SCALES
from codim.papers.geometry.checks import claims as checks
from codim.papers.geometry.mnist import claims as mnist
from codim.papers.geometry.synthetic.claims import BOUNDARIES_CLAIMS, CIRCLES_CLAIMS, PLANES_CLAIMS
from codim.papers.geometry.tradeoff import claims as tradeoff
from codim.papers.spheres import claims as spheres

EXPERIMENTS = {
    "Circles": CIRCLES_CLAIMS,
    "Planes": PLANES_CLAIMS,
    "MNIST": mnist.CLAIMS,
    "The tradeoff between norms": tradeoff.CLAIMS,
    "Gradients and decision boundaries": BOUNDARIES_CLAIMS,
    "Adversarial Spheres": spheres.CLAIMS,
}
CLAIMS = [claim for claims in (*EXPERIMENTS.values(), checks.CLAIMS) for claim in claims]


def judge_claims(tables: Mapping[str, pd.DataFrame], *, scales: Mapping[str, str], own: bool = False) -> pd.DataFrame:
    """A row for each claim, or each of our `own` checks, whose tables are all there. Its scale is their least."""
    rows = [
        claim.judge(tables, min((scales[name] for name in claim.tables), key=SCALES.index))
        for claim in CLAIMS
        if (claim.aspect == "check") == own and all(name in tables for name in claim.tables)
    ]
    empty = ["id", "question", "answer"] if own else ["id", "source", "claim", "verdict"]
    return pd.DataFrame(rows, columns=None if rows else [*empty, "close", "scale"])
