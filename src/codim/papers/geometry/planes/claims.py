"""Claims about Planes (section 8.1, appendices C.1 and E)."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import Interval
from codim.papers.claim import Claim, Parts, above, below
from codim.papers.geometry.curve_claims import (
    AREA,
    EXACT,
    UNSTATED,
    VISIBLE,
    at,
    falls,
    transfer,
    truly_falls,
    varies_less,
)
from codim.papers.quantities import accuracy_at, area, difference, each, select, total_drop

_FIG10, _FIG11, _FIG16 = "Section 8.1, Figure 10", "Section 8.1, Figure 11", "Appendix C.1, Figure 16"
_PLANES_ADAM, _PLANES_SGD = (f"On Planes, {name}'s adversarially trained networks" for name in ("Adam", "SGD"))


def _gains(table: pd.DataFrame) -> Parts:
    return each(select(table, **EXACT), "codim", lambda rows: total_drop(rows, "cover", area))


def _gains_at_low_codimension(table: pd.DataFrame) -> Parts:
    """The gains at codimensions 1 and 10, less that at the greatest. A loss there counts as a gain of 0."""
    gains = _gains(table)
    rivals = [Interval(*(max(end, 0) for end in gain)) for gain in list(gains.values())[-1:]]
    return {part: difference(gains[part], rivals[0]) for part in ("codim 1", "codim 10") if part in gains}


def _short_of_neighbors(table: pd.DataFrame) -> Parts:
    def gap(rows: pd.DataFrame) -> Interval:
        sparse = select(rows, classifier="nearest_neighbor", cover=float(table["cover"].max()))
        dense = select(rows, classifier="network", cover=float(table["cover"].min()))
        return difference(area(sparse), area(dense))

    return each(select(table, kind="exact"), "codim", gap)


def _best_network(table: pd.DataFrame) -> Parts:
    rows = select(table, epsilon=0.95, **EXACT)
    return each(rows, "codim", lambda own: accuracy_at(0.95)(own.nlargest(1, "accuracy")))


# fmt: off
PLANES_CLAIMS = [
    Claim(
        "planes-errors", _FIG10,
        "After adversarial training at ε = 1 on Planes, BIM still finds errors at smaller budgets.", "easy to find",
        "Accuracy at ε = 0.95", below(0.99), ("fig10",), partial(at, 0.95, classifier="network", kind="attack"),
        caveat=UNSTATED,
    ),
    falls("planes-adam", _FIG10, _PLANES_ADAM, "fig10"),
    falls("planes-sgd", _FIG16, _PLANES_SGD, "fig16"),
    truly_falls("planes-adam-exact", _FIG10, _PLANES_ADAM, "fig10"),
    truly_falls("planes-sgd-exact", _FIG16, _PLANES_SGD, "fig16"),
    Claim(
        "planes-capacity", "Appendix E", "The network can represent a nearly perfect robust boundary on Planes.",
        "more than capable", "The best network's exact robust accuracy at ε = 0.95", above(0.98), ("adversaries",),
        _best_network, "conclusion", "One network shows it, so this takes the best under any training adversary.",
    ),
    Claim(
        "planes-nn-transfer", _FIG10, "On Planes, 1-NN classifies the networks' adversarial examples perfectly.",
        "perfect", "Accuracy at ε = 0.95", above(0.999), ("fig10",), transfer,
        caveat="Even without an error, an interval this near to 1 takes about 3,700 test points.",
    ),
    Claim(
        "planes-nn-exact", "Section 8.1", "On the paper's Planes, 1-NN is robust up to the reach.", "perfect",
        "Exact robust accuracy at ε = 0.95", above(0.98), ("certified",),
        partial(at, 0.95, dataset="planes", classifier="nearest_neighbor", kind="exact"), "conclusion",
        trained=False,
    ),
    Claim(
        "cover-helps", _FIG11, "A denser training grid makes adversarial training more robust.", "improves",
        f"Gain in the exact {AREA} from the sparsest grid to the densest", above(0), ("fig11",), _gains,
        "conclusion", UNSTATED,
    ),
    Claim(
        "cover-low-codim", _FIG11, "A denser grid helps particularly at low codimension.", "particularly there",
        "That gain at codimensions 1 and 10, less any gain at the greatest", above(VISIBLE), ("fig11",),
        _gains_at_low_codimension, "conclusion", "A network that is robust on the sparsest grid has little to gain.",
    ),
    Claim(
        "cover-nn-better", _FIG11,
        "Adversarial training on the densest grid stays less robust than 1-NN on the sparsest.", "less robust",
        f"1-NN's exact {AREA} less the network's", above(1e-4), ("fig11",), _short_of_neighbors, "conclusion",
    ),
    varies_less(
        "sgd-spread-planes", _FIG16, "Planes", "lower", ("fig16", "fig10"),
        "Collapsed runs are left out, which favours SGD.",
    ),
]
# fmt: on
