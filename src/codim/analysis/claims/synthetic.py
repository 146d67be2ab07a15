"""Claims about Circles and Planes (sections 8.1 and 8.2, appendices C.1 and E)."""

from functools import partial

import pandas as pd

from codim.analysis.angle_shares import share_within
from codim.analysis.claims.claim import UNKNOWN, Claim, Parts, above, below, near
from codim.analysis.claims.quantities import (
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
from codim.analysis.intervals import Interval, mean_interval

_AREA = "area (mean accuracy over ε < 1)"
_UNSTATED = "The paper gives no batch size, initialisation or cleverhans version."
_PAPER_SHARES = {1: 0.88, 10: 0.97, 100: 0.96, 500: 0.93}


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
        return difference(
            area(sparse), area(select(rows, classifier="network", cover=float(table["cover"].min())))
        )

    return each(select(table), "codim", gap)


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


def _spread(sgd: pd.DataFrame, adam: pd.DataFrame) -> Parts:
    sgd, adam = (select(table, attack="bim", classifier="network") for table in (sgd, adam))
    return each(
        sgd, "codim", lambda rows: spread_ratio(areas(rows), areas(select(adam, codim=rows["codim"].iloc[0])))
    )


def _falls(name: str, source: str, subject: str, table: str, attack: str = "bim") -> Claim:
    return Claim(
        name,
        source,
        f"{subject} lose robustness to {attack.upper()} at each rise in codimension.",
        "a steady fall",
        f"Fall in {_AREA} from each codimension to the next",
        above(0),
        (table,),
        partial(_steady, attack=attack),
        caveat=_UNSTATED,
    )


# fmt: off
CLAIMS = [
    _falls("circles-fgsm", "Section 8.1, Figure 9", "On Circles, Adam's networks", "fig9", "fgsm"),
    _falls("circles-bim", "Section 8.1, Figure 9", "On Circles, Adam's networks", "fig9"),
    _falls("circles-sgd", "Appendix C.1, Figure 15", "On Circles, SGD's networks", "fig15"),
    Claim(
        "circles-cause", "Section 8.1",
        "Codimension itself costs robustness on Circles: the loss remains when untrained weights are zeroed.",
        "codimension is a key source", f"Fall in {_AREA} from the least codimension to the greatest", above(0.02),
        ("controls",), partial(_overall, by="optimizer", variant="zeroed", attack="bim"), "conclusion",
    ),
    Claim(
        "circles-nn-transfer", "Section 8.1, Figure 9",
        "On Circles, 1-NN classifies the networks' adversarial examples almost perfectly.",
        "essentially perfect", "Accuracy at ε = 0.95", above(0.99), ("fig9",), _transfer,
    ),
    Claim(
        "circles-nn-exact", "Section 8.1", "On Circles, 1-NN is robust at every codimension.",
        "robust", "Exact robust accuracy at ε = 0.95", above(0.98),
        ("certified",), partial(_at, 0.95, dataset="circles", kind="exact"), "conclusion",
    ),
    Claim(
        "planes-errors", "Section 8.1, Figure 10",
        "After adversarial training at ε = 1 on Planes, BIM still finds errors at smaller budgets.",
        "easy to find", "Accuracy at ε = 0.95", below(0.99),
        ("fig10",), partial(_at, 0.95, classifier="network"), caveat=_UNSTATED,
    ),
    _falls("planes-adam", "Section 8.1, Figure 10", "On Planes, Adam's adversarially trained networks", "fig10"),
    _falls("planes-sgd", "Appendix C.1, Figure 16", "On Planes, SGD's adversarially trained networks", "fig16"),
    Claim(
        "planes-sound-adversary", "Section 8.1",
        "Adversarial training loses robustness to codimension even against an adversary that never stalls.",
        "no guarantee of robustness", f"Fall in {_AREA} from the least codimension to the greatest", above(0.02),
        ("adversaries",), partial(_overall, by="adversary", adversary="pgd"), "conclusion",
        "Measured with Adam, as in Figure 10. The theorems concern what is guaranteed, and are untouched.",
    ),
    Claim(
        "planes-capacity", "Appendix E", "The network can represent a nearly perfect robust boundary on Planes.",
        "more than capable", "Certified accuracy at ε = 0.8 after training against `pgd`", above(0.9),
        ("adversaries",), partial(_at, 0.8, adversary="pgd", kind="certified"), "conclusion",
    ),
    Claim(
        "planes-nn-transfer", "Section 8.1, Figure 10",
        "On Planes, 1-NN classifies the networks' adversarial examples perfectly.",
        "perfect", "Accuracy at ε = 0.95", above(0.999), ("fig10",), _transfer,
    ),
    Claim(
        "planes-nn-exact", "Section 8.1", "On the paper's Planes, 1-NN is robust up to the reach.",
        "perfect", "Exact robust accuracy at ε = 0.95", above(0.98),
        ("certified",), partial(_at, 0.95, dataset="planes", kind="exact"), "conclusion",
    ),
    Claim(
        "planes-nn-staggered", "Section 8.1",
        "A 1-cover of Planes makes 1-NN robust up to the reach, also where the two grids are not aligned.",
        "perfect", "Exact robust accuracy at ε = 0.9", above(0.98),
        ("controls",), partial(_at, 0.9, variant="staggered", kind="exact"), "conclusion",
        "The paper claims this only for its own grids, and its Theorem 4 predicts the failure from ε = 0.75.",
    ),
    Claim(
        "cover-helps", "Section 8.1, Figure 11", "A denser training grid makes adversarial training more robust.",
        "improves", f"Gain in {_AREA} from the sparsest grid to the densest", above(0), ("fig11",), _gains,
    ),
    Claim(
        "cover-low-codim", "Section 8.1, Figure 11", "A denser grid helps most at low codimension.",
        "particularly there", "That gain at the least codimension, less that at the greatest", above(0),
        ("fig11",), _gain_fades, caveat="At low codimension there is little left to gain.",
    ),
    Claim(
        "cover-nn-better", "Section 8.1, Figure 11",
        "Adversarial training on the densest grid stays less robust than 1-NN on the sparsest.",
        "less robust", f"1-NN's {_AREA} less the network's", above(1e-4), ("fig11",), _short_of_neighbors,
    ),
    Claim(
        "angles-10", "Section 8.2, Figure 12", "Most FGSM perturbations lie within 10° of the normal space.",
        "0.88, 0.97, 0.96, 0.93", "Our share less the paper's", near(0, 0.05),
        ("fig12",), _shares_less_papers, caveat=_UNSTATED,
    ),
    Claim(
        "angles-20", "Section 8.2, Figure 12", "Nearly all lie within 20° of it.",
        "nearly all", "Share within 20°", above(0.95), ("fig12",), partial(_shares, degrees=20),
    ),
    Claim(
        "angles-chance", "Section 8.2", "The perturbations are nearer the normal space than random directions are.",
        "well aligned", "Share within 10°, less that of random directions", above(0),
        ("controls",), _beyond_chance, "conclusion",
    ),
    Claim(
        "sgd-spread-circles", "Appendix C.1, Figure 15", "On Circles, SGD varies less between retrainings than Adam.",
        "much less", "Standard deviation of the area under BIM, SGD over Adam", below(1), ("fig15", "fig9"), _spread,
    ),
    Claim(
        "sgd-spread-planes", "Appendix C.1, Figure 16", "On Planes, too, SGD varies less than Adam.",
        "lower", "Standard deviation of the area under BIM, SGD over Adam", below(1), ("fig16", "fig10"), _spread,
        caveat="Collapsed runs are left out, which favours SGD.",
    ),
]
# fmt: on
