"""Claims about the learned boundaries (section 4, appendices D and H)."""

from functools import partial

import numpy as np
import pandas as pd

from codim.analysis.intervals import Interval, mean_interval
from codim.papers.claim import Claim, Parts, above, below
from codim.papers.quantities import each, select, total_drop

_TRADEOFF = "The paper states no settings for this experiment."


def _over_seeds(rows: pd.DataFrame, column: str) -> Interval:
    return mean_interval(rows.groupby("seed")[column].mean())


def _radius_falls(table: pd.DataFrame, points: str) -> Parts:
    rows = select(table, classifier="network", points=points)
    return {"": total_drop(rows, "ambient_dimension", partial(_over_seeds, column="median_radius"))}


def _first_errors(table: pd.DataFrame) -> Parts:
    rows = (
        select(table, classifier="network").groupby(["ambient_dimension", "seed"])["least_radius"].min().reset_index()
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
    for (optimizer, epochs), runs in rows.assign(width=rows["x_high"] - rows["x_low"]).groupby(["optimizer", "epochs"]):
        inner = runs.pivot_table(index="seed", columns="z", values="width", aggfunc="sum")
        parts[f"{optimizer}, {epochs:g} epochs"] = mean_interval((inner.div(inner[0], axis=0) - 1).abs().max(axis=1))
    return parts


CLAIMS = [
    Claim(
        id="tradeoff-poles",
        source="Section 4, Figure 2",
        claim="An L∞-robust network grows less L2-robust as the dimension rises.",
        paper="less robust",
        quantity="Fall in the poles' median L2 distance to an error, from the least dimension to the greatest",
        band=above(0.1),
        tables=("fig2",),
        measure=partial(_radius_falls, points="poles"),
        caveat=_TRADEOFF,
    ),
    Claim(
        id="tradeoff-threshold",
        source="Section 4, Figure 2",
        claim="Its L2 adversarial examples begin at about 1/√d.",
        paper="1/√d",
        quantity="The least L2 distance to an error, times √d",
        band=(0.5, 3),
        tables=("fig2",),
        measure=_first_errors,
        caveat=f"{_TRADEOFF} Λ∞ itself tends to √8 ≈ 2.83 on this measure, hence the wide band.",
    ),
    Claim(
        id="tradeoff-typical",
        source="Section 4",
        claim="The loss of L2 robustness reaches typical points, and not only the poles.",
        paper="most of Λ∞ nears the inner sphere",
        quantity="The same fall, for random points",
        band=above(0.1),
        tables=("fig2",),
        measure=partial(_radius_falls, points="random"),
        aspect="conclusion",
        caveat=f"{_TRADEOFF} Λ∞ itself stays 0.8 away, so our networks' fixed width and sample may be the cause.",
    ),
    Claim(
        id="gradients-vanish",
        source="Appendix D, Figure 18",
        claim="After adversarial training, the loss's gradient is nearly 0 on the data.",
        paper="nearly 0",
        quantity="Mean log₁₀ of its length at the test points",
        band=below(-3),
        tables=("fig19",),
        measure=partial(_paths, column="log10_length", attack="fgsm"),
    ),
    Claim(
        id="fgsm-reaches-axis",
        source="Appendix D, Figure 19",
        claim="FGSM at ε = 1 goes straight to the decision axis.",
        paper="at the axis",
        quantity="Distance moved toward the other plane, with the sound step",
        band=above(0.95),
        tables=("fig19",),
        measure=partial(_paths, column="progress", attack="fgsm"),
    ),
    Claim(
        id="pgd-lags",
        source="Appendix D, Figure 19",
        claim="Through cleverhans, PGD gets less far than FGSM and BIM.",
        paper="closer to the data",
        quantity="Their distance moved toward the other plane, less PGD's",
        band=above(0.1),
        tables=("fig19",),
        measure=partial(_pgd_lags, backend="cleverhans"),
        caveat="The paper names no cleverhans version. We run 4.0.0, where PGD is BIM from a random start.",
    ),
    Claim(
        id="gradients-shattered",
        source="Appendix D",
        claim="The network shatters its gradients: PGD lags with a sound step too.",
        paper="obfuscated gradients",
        quantity="The same lag, with the sound step",
        band=above(0.1),
        tables=("fig19",),
        measure=partial(_pgd_lags, backend="codim"),
        aspect="conclusion",
        caveat="A random start leaves some lag even in a straight gradient field, hence the threshold.",
    ),
    Claim(
        id="sections-drift",
        source="Appendix H, Figure 22",
        claim="Networks' boundaries change shape along the normal direction.",
        paper="shown in pictures",
        quantity="Largest relative change of the inner region's area from z = 0",
        band=above(0.1),
        tables=("fig22",),
        measure=_section_changes,
    ),
]
