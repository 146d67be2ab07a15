"""Claims about Circles (sections 8.1 and 8.2, appendix C.1)."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import Interval
from codim.papers.claim import Claim, Parts, above, near
from codim.papers.geometry.circles.angle_shares import share_within
from codim.papers.geometry.curve_claims import at, falls, transfer, truly_falls, varies_less
from codim.papers.quantities import each, select

_FIG9, _FIG12, _FIG15 = "Section 8.1, Figure 9", "Section 8.2, Figure 12", "Appendix C.1, Figure 15"
_CIRCLES_ADAM, _CIRCLES_SGD = "On Circles, Adam's networks", "On Circles, SGD's networks"
_PAPER_SHARES = {1: 0.88, 10: 0.97, 100: 0.96, 500: 0.93}


def _shares(table: pd.DataFrame, degrees: int) -> Parts:
    return each(select(table), "codim", partial(share_within, degrees=degrees))


def _shares_less_papers(table: pd.DataFrame) -> Parts:
    shares = _shares(table, 10)
    known = {f"codim {codim}": share for codim, share in _PAPER_SHARES.items()}
    return {part: Interval(*(end - known[part] for end in shares[part])) for part in known if part in shares}


# fmt: off
CIRCLES_CLAIMS = [
    falls("circles-fgsm", _FIG9, _CIRCLES_ADAM, "fig9", "fgsm"),
    falls("circles-bim", _FIG9, _CIRCLES_ADAM, "fig9"),
    falls("circles-sgd", _FIG15, _CIRCLES_SGD, "fig15"),
    truly_falls("circles-adam-exact", _FIG9, _CIRCLES_ADAM, "fig9"),
    truly_falls("circles-sgd-exact", _FIG15, _CIRCLES_SGD, "fig15"),
    Claim(
        "circles-nn-transfer", _FIG9,
        "On Circles, 1-NN classifies the networks' adversarial examples almost perfectly.", "essentially perfect",
        "Accuracy at ε = 0.95", above(0.99), ("fig9",), transfer,
    ),
    Claim(
        "circles-nn-exact", "Section 8.1", "On Circles, 1-NN is robust at every codimension.", "robust",
        "Exact robust accuracy at ε = 0.95", above(0.98), ("certified",),
        partial(at, 0.95, dataset="circles", classifier="nearest_neighbor", kind="exact"), "conclusion",
        trained=False,
    ),
    varies_less("sgd-spread-circles", _FIG15, "Circles", "much less", ("fig15", "fig9")),
    Claim(
        "angles-10", _FIG12, "Most FGSM perturbations lie within 10° of the normal space.", "0.88, 0.97, 0.96, 0.93",
        "Our share less the paper's", near(0, 0.05), ("fig12",), _shares_less_papers,
        caveat="The paper gives no batch size or initialisation.",
    ),
    Claim(
        "angles-20", _FIG12, "Nearly all lie within 20° of it.", "nearly all", "Share within 20°", above(0.95),
        ("fig12",), partial(_shares, degrees=20),
    ),
]
# fmt: on
