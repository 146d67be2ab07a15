"""Claims about the learned boundaries (section 4, appendices D and H)."""

from functools import partial

import numpy as np
import pandas as pd

from codim.analysis.claims.claim import Claim, Parts, above, below
from codim.analysis.claims.quantities import each, select, total_drop
from codim.analysis.intervals import Interval, mean_interval

_TRADEOFF = "The paper states no settings for this experiment."


def _over_seeds(rows: pd.DataFrame, column: str) -> Interval:
    return mean_interval(rows.groupby("seed")[column].mean())


def _radius_falls(table: pd.DataFrame, points: str) -> Parts:
    rows = select(table, classifier="network", points=points)
    return {"": total_drop(rows, "ambient_dimension", partial(_over_seeds, column="median_radius"))}


def _first_errors(table: pd.DataFrame) -> Parts:
    rows = (
        select(table, classifier="network")
        .groupby(["ambient_dimension", "seed"])["least_radius"]
        .min()
        .reset_index()
    )
    rows["scaled"] = rows["least_radius"] * np.sqrt(rows["ambient_dimension"])
    return each(rows, "ambient_dimension", partial(_over_seeds, column="scaled"))


def _pgd_lags(table: pd.DataFrame, backend: str) -> Parts:
    progress = select(table, backend=backend).groupby(["attack", "seed"])["progress"].mean()
    others = ("fgsm", "bim") if len(progress) else ()
    return {f"{attack} less pgd": mean_interval(progress[attack] - progress["pgd"]) for attack in others}


def _paths(table: pd.DataFrame, column: str, attack: str) -> Parts:
    return {"": _over_seeds(select(table, backend="codim", attack=attack), column)}


def _section_changes(table: pd.DataFrame) -> Parts:
    rows = select(table, classifier="network")
    parts = {}
    for (optimizer, epochs), runs in rows.assign(width=rows["x_high"] - rows["x_low"]).groupby(
        ["optimizer", "epochs"]
    ):
        inner = runs.pivot_table(index="seed", columns="z", values="width", aggfunc="sum")
        parts[f"{optimizer}, {epochs:g} epochs"] = mean_interval(
            (inner.div(inner[0], axis=0) - 1).abs().max(axis=1)
        )
    return parts


# fmt: off
CLAIMS = [
    Claim(
        "tradeoff-poles", "Section 4, Figure 2", "An L∞-robust network grows less L2-robust as the dimension rises.",
        "less robust", "Fall in the poles' median L2 distance to an error, from the least dimension to the greatest",
        above(0.1), ("fig2",), partial(_radius_falls, points="poles"), caveat=_TRADEOFF,
    ),
    Claim(
        "tradeoff-threshold", "Section 4, Figure 2", "Its L2 adversarial examples begin at about 1/√d.",
        "1/√d", "The least L2 distance to an error, times √d", (0.5, 3), ("fig2",), _first_errors,
        caveat=f"{_TRADEOFF} Λ∞ itself tends to √8 ≈ 2.83 on this measure, hence the wide band.",
    ),
    Claim(
        "tradeoff-typical", "Section 4", "The loss of L2 robustness reaches typical points, and not only the poles.",
        "most of Λ∞ nears the inner sphere", "The same fall, for random points", above(0.1),
        ("fig2",), partial(_radius_falls, points="random"), "conclusion", _TRADEOFF,
    ),
    Claim(
        "gradients-vanish", "Appendix D, Figure 18", "After adversarial training, the loss's gradient is nearly 0 on the data.",
        "nearly 0", "Mean log₁₀ of its length at the test points", below(-3), ("fig19",),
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
    ),
    Claim(
        "sections-drift", "Appendix H, Figure 22", "Networks' boundaries change shape along the normal direction.",
        "shown in pictures", "Largest relative change of the inner region's area from z = 0", above(0.1),
        ("fig22",), _section_changes,
    ),
]
# fmt: on
