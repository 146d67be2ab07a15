"""Claims about Circles, Planes and their learned boundaries (sections 8.1 and 8.2, appendices C.1, D, E and H)."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.intervals import Interval, mean_interval, score_interval
from codim.papers.claim import Claim, Parts, above, below, near
from codim.papers.quantities import (
    accuracy_at,
    area,
    areas,
    difference,
    drops,
    each,
    select,
    share_within,
    spread_ratio,
    total_drop,
)

AREA = "area (mean accuracy over ε < 1)"
UNSTATED = "The paper gives no batch size, initialisation or cleverhans version."
EXACT = {"classifier": "network", "kind": "exact"}
VISIBLE = 0.02  # the least difference in area that counts as an effect


def at(eps: float, table: pd.DataFrame, **values: str) -> Parts:
    return each(select(table, **values), "codim", accuracy_at(eps))


def overall(table: pd.DataFrame, by: str, **values: str) -> Parts:
    """The fall in the networks' exact area from the least codimension to the greatest."""
    return each(select(table, **EXACT, **values), by, lambda rows: total_drop(rows, "codim", area))


def transfer(table: pd.DataFrame) -> Parts:
    attacks = select(table, kind="transfer").groupby("attack")
    return {f"{name}, {part}": value for name, rows in attacks for part, value in at(0.95, rows).items()}


def falls(name: str, source: str, subject: str, table: str, attack: str = "bim") -> Claim:
    return Claim(
        name, source, f"{subject} lose robustness to {attack.upper()} at each rise in codimension.", "a steady fall",
        f"Fall in {AREA} from each codimension to the next", above(0), (table,),
        lambda rows: drops(select(rows, attack=attack, classifier="network"), "codim", area), caveat=UNSTATED,
    )  # fmt: skip


def truly_falls(name: str, source: str, subject: str, table: str) -> Claim:
    return Claim(
        name, source, f"{subject} are less robust at high codimension, against any attack.", "less robust",
        f"Fall in the exact {AREA} from the least codimension to the greatest", above(VISIBLE), (table,),
        partial(overall, by="optimizer"), "conclusion", UNSTATED,
    )  # fmt: skip


def varies_less(name: str, source: str, dataset: str, paper: str, tables: tuple[str, str], caveat: str = "") -> Claim:
    return Claim(
        name, source, f"On {dataset}, SGD varies less between retrainings than Adam.", paper,
        "Standard deviation of the area under BIM, SGD over Adam", below(1), tables, _spread, caveat=caveat,
    )  # fmt: skip


def _spread(sgd: pd.DataFrame, adam: pd.DataFrame) -> Parts:
    sgd, adam = (select(table, attack="bim", classifier="network") for table in (sgd, adam))
    return each(sgd, "codim", lambda rows: spread_ratio(areas(rows), areas(select(adam, codim=rows["codim"].iloc[0]))))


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


def _scores(table: pd.DataFrame, column: str, **values: str) -> NDArray:
    """A column's values as (networks, points). Each network's rows list the test points in the same order."""
    return np.array([rows[column] for _, rows in select(table, **values).groupby("seed")])


def _pgd_lags(table: pd.DataFrame, backend: str) -> Parts:
    progress = partial(_scores, table, "progress", backend=backend)
    pgd = progress(attack="pgd")
    others = ("fgsm", "bim") if len(pgd) else ()
    return {f"{attack} less pgd": score_interval(progress(attack=attack) - pgd) for attack in others}


def _paths(table: pd.DataFrame, column: str, attack: str) -> Parts:
    scores = _scores(table, column, backend="codim", attack=attack)
    return {"": score_interval(scores)} if len(scores) else {}


def _section_changes(table: pd.DataFrame) -> Parts:
    rows = select(table, classifier="network").dropna(subset="z")
    parts = {}
    for (optimizer, epochs), runs in rows.assign(width=rows["x_high"] - rows["x_low"]).groupby(["optimizer", "epochs"]):
        inner = runs.pivot_table(index="seed", columns="z", values="width", aggfunc="sum")
        parts[f"{optimizer}, {epochs:g} epochs"] = mean_interval((inner.div(inner[0], axis=0) - 1).abs().max(axis=1))
    return parts


# fmt: off
BOUNDARIES_CLAIMS = [
    Claim(
        "gradients-vanish", "Appendix D, Figure 18",
        "After adversarial training, the loss's gradient is nearly 0 on the data.", "nearly 0",
        "Mean log₁₀ of its length at the test points", below(-3), ("fig19",),
        partial(_paths, column="log10_length", attack="fgsm"),
    ),
    Claim(
        "fgsm-reaches-axis", "Appendix D, Figure 19", "FGSM at ε = 1 goes straight to the decision axis.",
        "at the axis", "Distance moved toward the other plane, with the sound step", above(0.95), ("fig19",),
        partial(_paths, column="progress", attack="fgsm"),
    ),
    Claim(
        "pgd-lags", "Appendix D, Figure 19", "Through cleverhans, PGD gets less far than FGSM and BIM.",
        "closer to the data", "Their distance moved toward the other plane, less PGD's", above(0.1), ("fig19",),
        partial(_pgd_lags, backend="cleverhans"),
        caveat="The paper names no cleverhans version. We run 4.0.0, where PGD is BIM from a random start.",
    ),
    Claim(
        "gradients-shattered", "Appendix D", "The network shatters its gradients: PGD lags with a sound step too.",
        "obfuscated gradients", "The same lag, with the sound step", above(0.1), ("fig19",),
        partial(_pgd_lags, backend="codim"), "conclusion",
        "A random start leaves some lag even in a straight gradient field, hence the threshold.",
    ),
    Claim(
        "sections-drift", "Appendix H, Figure 22", "Networks' boundaries change shape along the normal direction.",
        "shown in pictures", "Largest relative change of the inner region's area from z = 0", above(0.1), ("fig22",),
        _section_changes,
    ),
]
# fmt: on
