"""Claims about the tradeoff between norms (section 4)."""

from functools import partial

import numpy as np
import pandas as pd

from codim.papers.claim import Claim, Parts, above, check
from codim.papers.quantities import each, median_radius, over_seeds, select, total_drop

_SOURCE, _UNSTATED = "Section 4, Figure 2", "The paper states no settings for this experiment."
_FALL = "median L2 distance to the nearest error, from the least dimension to the greatest"


def _radius_falls(table: pd.DataFrame, points: str) -> Parts:
    rows = select(table, classifier="network", points=points)
    return {"": total_drop(rows, "ambient_dimension", median_radius)}


def _first_errors(table: pd.DataFrame) -> Parts:
    rows = (
        select(table, classifier="network").groupby(["ambient_dimension", "seed"])["least_radius"].min().reset_index()
    )
    rows["scaled"] = rows["least_radius"] * np.sqrt(rows["ambient_dimension"])
    return each(rows, "ambient_dimension", partial(over_seeds, column="scaled"))


# fmt: off
CLAIMS = [
    Claim(
        "tradeoff-poles", _SOURCE, "An L∞-robust network grows less L2-robust as the dimension rises.", "less robust",
        f"Fall in the poles' {_FALL}", above(0.1), ("fig2",), partial(_radius_falls, points="poles"), caveat=_UNSTATED,
    ),
    Claim(
        "tradeoff-threshold", _SOURCE, "Its L2 adversarial examples begin at about 1/√d.", "1/√d",
        "The least L2 distance to an error, times √d", (0.5, 3), ("fig2",), _first_errors,
        caveat=f"{_UNSTATED} Λ∞ itself tends to √8 ≈ 2.83 on this measure, hence the wide band.",
    ),
    check(
        "tradeoff-typical", "Does the loss of L2 robustness reach typical points, and not only the poles?",
        f"Fall in random points' {_FALL}", above(0.1), ("fig2",), partial(_radius_falls, points="random"),
        "Λ∞ itself stays 0.8 away, so any fall may come from our networks' fixed width and sample.",
    ),
]
# fmt: on
