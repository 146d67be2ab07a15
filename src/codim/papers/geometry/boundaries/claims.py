"""Claims about the learned boundaries (appendices D and H)."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.intervals import mean_interval
from codim.analysis.retrainings import score_interval
from codim.papers.claim import Claim, Parts, above, below
from codim.papers.quantities import select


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
