"""Our own questions about Circles and Planes, which the paper does not answer."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import Interval
from codim.papers.claim import Parts, above, check
from codim.papers.geometry.synthetic.claims import AREA, VISIBLE, at, overall
from codim.papers.quantities import area, difference, each, select, share_within, total_drop
from codim.plots.labels import describe

_FALL = f"Fall in the exact {AREA} from the least codimension to the greatest"


def _beyond_chance(table: pd.DataFrame) -> Parts:
    def excess(rows: pd.DataFrame) -> Interval:
        random = rows["variant"] == "random_directions"
        return difference(share_within(rows[~random], 10), share_within(rows[random], 10))

    return each(select(table).dropna(subset="share"), "codim", excess)


def _in_other_networks(table: pd.DataFrame) -> Parts:
    """The fall in area for each network but the paper's own, which comes first."""
    keys = ["hidden_layers", "hidden_units", "activation"]
    _, *others = (rows for _, rows in table[table["seed"].notna()].groupby(keys, sort=False, dropna=False))
    healthy = {describe(rows, keys): select(rows) for rows in others}
    return {name: total_drop(rows, "codim", area) for name, rows in healthy.items()}


# fmt: off
CLAIMS = [
    check(
        "circles-cause", "On Circles, does codimension still cost robustness when untrained weights are zeroed?",
        _FALL, above(VISIBLE), ("controls",), partial(overall, by="optimizer", variant="zeroed"),
        "Any cost that remains is not off the manifold: PyTorch's initial weights shrink as 1/√d.",
    ),
    check(
        "circles-architectures",
        "On Circles, does codimension still cost robustness at another depth, width or activation?",
        f"Fall in the {AREA} from the least codimension to the greatest", above(VISIBLE), ("architectures",),
        _in_other_networks,
        "One change at a time, with Adam at the paper's learning rate. Exact for one hidden ReLU layer, and otherwise "
        "the worst case over our attacks.",
    ),
    check(
        "planes-sound-adversary",
        "On Planes, does codimension still cost robustness when the training adversary never stalls?",
        _FALL, above(VISIBLE), ("adversaries",), partial(overall, by="adversary", adversary="pgd"),
        "Measured with Adam, as in Figure 10. The theorems concern what is guaranteed, and are untouched.",
    ),
    check(
        "planes-nn-staggered", "Does a 1-cover of Planes make 1-NN robust where the two grids are not aligned?",
        "Exact robust accuracy at ε = 0.9", above(0.98), ("controls",),
        partial(at, 0.9, variant="staggered", classifier="nearest_neighbor", kind="exact"),
        "The paper's Theorem 4 predicts the failure from ε = 0.75.", trained=False,
    ),
    check(
        "angles-chance", "Are FGSM's perturbations nearer the normal space than random directions are?",
        "Share within 10°, less that of random directions", above(0), ("controls",), _beyond_chance,
    ),
]
# fmt: on
