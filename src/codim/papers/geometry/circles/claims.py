"""Claims about the direction of adversarial perturbations (section 8.2)."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import Interval, mean_interval
from codim.papers.claim import Claim, Parts, above, near
from codim.papers.geometry.circles.angle_shares import share_within
from codim.papers.quantities import each, select

_PAPER_SHARES = {1: 0.88, 10: 0.97, 100: 0.96, 500: 0.93}


def _shares(table: pd.DataFrame, degrees: int) -> Parts:
    return each(select(table), "codim", lambda rows: mean_interval(share_within(rows, degrees)))


def _shares_less_papers(table: pd.DataFrame) -> Parts:
    shares = _shares(table, 10)
    known = {f"codim {codim}": share for codim, share in _PAPER_SHARES.items()}
    return {part: Interval(*(end - known[part] for end in shares[part])) for part in known if part in shares}


def _beyond_chance(table: pd.DataFrame) -> Parts:
    def excess(rows: pd.DataFrame) -> Interval:
        random = rows["variant"] == "random_directions"
        chance = rows[random & (rows["angle_high"] <= 10)]["share"].sum()
        return mean_interval(share_within(rows[~random], 10) - chance)

    return each(select(table).dropna(subset="share"), "codim", excess)


CLAIMS = [
    Claim(
        id="angles-10",
        source="Section 8.2, Figure 12",
        claim="Most FGSM perturbations lie within 10° of the normal space.",
        paper="0.88, 0.97, 0.96, 0.93",
        quantity="Our share less the paper's",
        band=near(0, 0.05),
        tables=("fig12",),
        measure=_shares_less_papers,
        caveat="The paper gives no batch size or initialisation.",
    ),
    Claim(
        id="angles-20",
        source="Section 8.2, Figure 12",
        claim="Nearly all lie within 20° of it.",
        paper="nearly all",
        quantity="Share within 20°",
        band=above(0.95),
        tables=("fig12",),
        measure=partial(_shares, degrees=20),
    ),
    Claim(
        id="angles-chance",
        source="Section 8.2",
        claim="The perturbations are nearer the normal space than random directions are.",
        paper="well aligned",
        quantity="Share within 10°, less that of random directions",
        band=above(0),
        tables=("controls",),
        measure=_beyond_chance,
        aspect="conclusion",
    ),
]
