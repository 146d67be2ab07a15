"""Claims about Circles and Planes (section 8.1, appendices C.1 and E)."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import Interval
from codim.papers.claim import UNKNOWN, Claim, Parts, above, below
from codim.papers.quantities import (
    accuracy_at,
    area,
    areas,
    difference,
    drops,
    each,
    select,
    spread_ratio,
    total_drop,
)

_AREA = "area (mean accuracy over ε < 1)"
_UNSTATED = "The paper gives no batch size, initialisation or cleverhans version."


def _steady(table: pd.DataFrame, attack: str = "bim") -> Parts:
    return drops(select(table, attack=attack, classifier="network"), "codim", area)


def _overall(table: pd.DataFrame, by: str, **values: str) -> Parts:
    return each(select(table, kind="attack", **values), by, lambda rows: total_drop(rows, "codim", area))


def _at(eps: float, table: pd.DataFrame, **values: str) -> Parts:
    return each(select(table, **values), "codim", accuracy_at(eps))


def _transfer(table: pd.DataFrame) -> Parts:
    attacks = select(table, kind="transfer").groupby("attack")
    return {f"{name}, {part}": value for name, rows in attacks for part, value in _at(0.95, rows).items()}


def _gains(table: pd.DataFrame) -> Parts:
    by_density = select(table, classifier="network")
    return each(by_density, "codim", lambda rows: total_drop(rows, "cover", area))


def _gain_fades(table: pd.DataFrame) -> Parts:
    gains = list(_gains(table).values())
    return {"": difference(gains[0], gains[-1]) if len(gains) > 1 else UNKNOWN}


def _short_of_neighbors(table: pd.DataFrame) -> Parts:
    def gap(rows: pd.DataFrame) -> Interval:
        sparse = select(rows, classifier="nearest_neighbor", cover=float(table["cover"].max()))
        return difference(area(sparse), area(select(rows, classifier="network", cover=float(table["cover"].min()))))

    return each(select(table), "codim", gap)


def _spread(sgd: pd.DataFrame, adam: pd.DataFrame) -> Parts:
    sgd, adam = (select(table, attack="bim", classifier="network") for table in (sgd, adam))
    return each(sgd, "codim", lambda rows: spread_ratio(areas(rows), areas(select(adam, codim=rows["codim"].iloc[0]))))


def _falls(name: str, source: str, subject: str, table: str, attack: str = "bim") -> Claim:
    return Claim(
        id=name,
        source=source,
        claim=f"{subject} lose robustness to {attack.upper()} at each rise in codimension.",
        paper="a steady fall",
        quantity=f"Fall in {_AREA} from each codimension to the next",
        band=above(0),
        tables=(table,),
        measure=partial(_steady, attack=attack),
        caveat=_UNSTATED,
    )


CLAIMS = [
    _falls("circles-fgsm", "Section 8.1, Figure 9", "On Circles, Adam's networks", "fig9", "fgsm"),
    _falls("circles-bim", "Section 8.1, Figure 9", "On Circles, Adam's networks", "fig9"),
    _falls("circles-sgd", "Appendix C.1, Figure 15", "On Circles, SGD's networks", "fig15"),
    Claim(
        id="circles-cause",
        source="Section 8.1",
        claim="Codimension itself costs robustness on Circles: the loss remains when untrained weights are zeroed.",
        paper="codimension is a key source",
        quantity=f"Fall in {_AREA} from the least codimension to the greatest",
        band=above(0.02),
        tables=("controls",),
        measure=partial(_overall, by="optimizer", variant="zeroed", attack="bim"),
        aspect="conclusion",
        caveat="What remains with Adam is not off the manifold: PyTorch's initial weights shrink as 1/√d.",
    ),
    Claim(
        id="circles-nn-transfer",
        source="Section 8.1, Figure 9",
        claim="On Circles, 1-NN classifies the networks' adversarial examples almost perfectly.",
        paper="essentially perfect",
        quantity="Accuracy at ε = 0.95",
        band=above(0.99),
        tables=("fig9",),
        measure=_transfer,
    ),
    Claim(
        id="circles-nn-exact",
        source="Section 8.1",
        claim="On Circles, 1-NN is robust at every codimension.",
        paper="robust",
        quantity="Exact robust accuracy at ε = 0.95",
        band=above(0.98),
        tables=("certified",),
        measure=partial(_at, 0.95, dataset="circles", kind="exact"),
        aspect="conclusion",
    ),
    Claim(
        id="planes-errors",
        source="Section 8.1, Figure 10",
        claim="After adversarial training at ε = 1 on Planes, BIM still finds errors at smaller budgets.",
        paper="easy to find",
        quantity="Accuracy at ε = 0.95",
        band=below(0.99),
        tables=("fig10",),
        measure=partial(_at, 0.95, classifier="network"),
        caveat=_UNSTATED,
    ),
    _falls("planes-adam", "Section 8.1, Figure 10", "On Planes, Adam's adversarially trained networks", "fig10"),
    _falls("planes-sgd", "Appendix C.1, Figure 16", "On Planes, SGD's adversarially trained networks", "fig16"),
    Claim(
        id="planes-sound-adversary",
        source="Section 8.1",
        claim="Adversarial training loses robustness to codimension even against an adversary that never stalls.",
        paper="no guarantee of robustness",
        quantity=f"Fall in {_AREA} from the least codimension to the greatest",
        band=above(0.02),
        tables=("adversaries",),
        measure=partial(_overall, by="adversary", adversary="pgd"),
        aspect="conclusion",
        caveat="Measured with Adam, as in Figure 10. The theorems concern what is guaranteed, and are untouched.",
    ),
    Claim(
        id="planes-capacity",
        source="Appendix E",
        claim="The network can represent a nearly perfect robust boundary on Planes.",
        paper="more than capable",
        quantity="Certified accuracy at ε = 0.8 after training against “pgd”",
        band=above(0.9),
        tables=("adversaries",),
        measure=partial(_at, 0.8, adversary="pgd", kind="certified"),
        aspect="conclusion",
    ),
    Claim(
        id="planes-nn-transfer",
        source="Section 8.1, Figure 10",
        claim="On Planes, 1-NN classifies the networks' adversarial examples perfectly.",
        paper="perfect",
        quantity="Accuracy at ε = 0.95",
        band=above(0.999),
        tables=("fig10",),
        measure=_transfer,
    ),
    Claim(
        id="planes-nn-exact",
        source="Section 8.1",
        claim="On the paper's Planes, 1-NN is robust up to the reach.",
        paper="perfect",
        quantity="Exact robust accuracy at ε = 0.95",
        band=above(0.98),
        tables=("certified",),
        measure=partial(_at, 0.95, dataset="planes", kind="exact"),
        aspect="conclusion",
    ),
    Claim(
        id="planes-nn-staggered",
        source="Section 8.1",
        claim="A 1-cover of Planes makes 1-NN robust up to the reach, also where the two grids are not aligned.",
        paper="perfect",
        quantity="Exact robust accuracy at ε = 0.9",
        band=above(0.98),
        tables=("controls",),
        measure=partial(_at, 0.9, variant="staggered", kind="exact"),
        aspect="conclusion",
        caveat="The paper claims this only for its own grids, and its Theorem 4 predicts the failure from ε = 0.75.",
    ),
    Claim(
        id="cover-helps",
        source="Section 8.1, Figure 11",
        claim="A denser training grid makes adversarial training more robust.",
        paper="improves",
        quantity=f"Gain in {_AREA} from the sparsest grid to the densest",
        band=above(0),
        tables=("fig11",),
        measure=_gains,
        caveat=f"{_UNSTATED} BIM stalls on many points of the dense grids' networks, which flatters them.",
    ),
    Claim(
        id="cover-low-codim",
        source="Section 8.1, Figure 11",
        claim="A denser grid helps most at low codimension.",
        paper="particularly there",
        quantity="That gain at the least codimension, less that at the greatest",
        band=above(0),
        tables=("fig11",),
        measure=_gain_fades,
        caveat="A loss at high codimension meets this criterion too.",
    ),
    Claim(
        id="cover-nn-better",
        source="Section 8.1, Figure 11",
        claim="Adversarial training on the densest grid stays less robust than 1-NN on the sparsest.",
        paper="less robust",
        quantity=f"1-NN's {_AREA} less the network's",
        band=above(1e-4),
        tables=("fig11",),
        measure=_short_of_neighbors,
    ),
    Claim(
        id="sgd-spread-circles",
        source="Appendix C.1, Figure 15",
        claim="On Circles, SGD varies less between retrainings than Adam.",
        paper="much less",
        quantity="Standard deviation of the area under BIM, SGD over Adam",
        band=below(1),
        tables=("fig15", "fig9"),
        measure=_spread,
    ),
    Claim(
        id="sgd-spread-planes",
        source="Appendix C.1, Figure 16",
        claim="On Planes, too, SGD varies less than Adam.",
        paper="lower",
        quantity="Standard deviation of the area under BIM, SGD over Adam",
        band=below(1),
        tables=("fig16", "fig10"),
        measure=_spread,
        caveat="Collapsed runs are left out, which favours SGD.",
    ),
]
