"""Claims about MNIST (sections 8.3 and 8.4, appendix C.2)."""

from functools import partial

import pandas as pd

from codim.analysis.intervals import accuracy_interval, share_interval
from codim.papers.claim import Claim, Parts, above, below, near
from codim.papers.quantities import accuracy_at, difference, select

_WEIGHTS = (
    "The paper attacked Madry et al.'s published weights; ours are trained anew, once. "
    "Past the training budget retrainings differ by more than the intervals."
)
_WALK = "The paper gives neither k, the steps nor the budget of this attack."


def _accuracy(table: pd.DataFrame, eps: float, **values: str) -> Parts:
    return {"": accuracy_at(eps)(select(table, **values))}


def _lead(table: pd.DataFrame, budgets: tuple[float, ...], model: str, attack: str, kind: str = "transfer") -> Parts:
    """1-NN's accuracy less the attacked network's."""
    table = select(table, dataset="mnist")
    attacked = select(table, model=model, attack=attack)
    neighbor = select(table if kind == "exact" else attacked, classifier="nearest_neighbor", kind=kind)
    network = select(attacked, classifier="network")
    return {f"ε {eps:g}": difference(accuracy_at(eps)(neighbor), accuracy_at(eps)(network)) for eps in budgets}


def _final(table: pd.DataFrame, attack: str) -> Parts:
    last = select(table, attack=attack, norm="inf", epsilon=0.3).tail(1)
    return {"": accuracy_interval(last["accuracy"], int(last["n_points"].iloc[0]))} if len(last) else {}


def _behind_pgd(table: pd.DataFrame) -> Parts:
    projection, pgd = _final(table, "projection"), _final(table, "pgd")
    return {"": difference(projection[""], pgd[""])} if projection and pgd else {}


def _confidence(table: pd.DataFrame) -> Parts:
    sure, fooled = select(table).reindex(columns=["n_still_sure", "n_fooled"]).max()
    return {"": share_interval(int(sure), int(fooled))} if fooled > 0 else {}


_LEAD = "1-NN's accuracy less the network's"
_ROBUST_BIM = {"model": "robust", "attack": "bim"}
_ROBUST_FGSM = {"model": "robust", "attack": "fgsm"}

CLAIMS = [
    Claim(
        id="projection-accuracy",
        source="Section 8.3",
        claim="The projection attack leaves the robust network at 90.6% (L∞, ε = 0.3).",
        paper="0.906",
        quantity="Accuracy",
        band=near(0.906, 0.03),
        tables=("projection_attack",),
        measure=partial(_final, attack="projection"),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="projection-near-white-box",
        source="Section 8.3",
        claim="The projection attack comes within 2 points of a white-box one.",
        paper="0.018",
        quantity="Its accuracy less PGD's",
        band=below(0.02),
        tables=("projection_attack",),
        measure=_behind_pgd,
        aspect="conclusion",
        caveat=f"{_WEIGHTS} Its white-box attack was stronger than PGD.",
    ),
    Claim(
        id="mnist-natural-bim",
        source="Section 8.4, Figure 13",
        claim="Under BIM, 1-NN is far more accurate than the natural network.",
        paper="substantially",
        quantity=_LEAD,
        band=above(0.2),
        tables=("fig13",),
        measure=partial(_lead, budgets=(0.2, 0.3), model="natural", attack="bim"),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-comparable",
        source="Section 8.4, Figure 13",
        claim="Under BIM, 1-NN is comparable to the robust network up to ε = 0.3.",
        paper="comparable",
        quantity=_LEAD,
        band=near(0, 0.1),
        tables=("fig13",),
        measure=partial(_lead, budgets=(0.1, 0.2, 0.3), **_ROBUST_BIM),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-bim-nn",
        source="Section 8.4, Figure 13",
        claim="1-NN keeps 78% on the robust network's BIM examples at ε = 0.5.",
        paper="0.78",
        quantity="Accuracy",
        band=near(0.78, 0.05),
        tables=("fig13",),
        measure=partial(_accuracy, eps=0.5, classifier="nearest_neighbor", **_ROBUST_BIM),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-bim-network",
        source="Section 8.4, Figure 13",
        claim="BIM at ε = 0.5 takes the robust network to 0%.",
        paper="0",
        quantity="Accuracy",
        band=below(0.02),
        tables=("fig13",),
        measure=partial(_accuracy, eps=0.5, classifier="network", **_ROBUST_BIM),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-nn-comparable-exact",
        source="Section 8.4",
        claim="1-NN is about as robust as the robust network up to ε = 0.3.",
        paper="comparable",
        quantity="1-NN's exact robust accuracy less the network's under BIM",
        band=near(0, 0.1),
        tables=("certified",),
        measure=partial(_lead, budgets=(0.1, 0.2, 0.3), kind="exact", **_ROBUST_BIM),
        aspect="conclusion",
        caveat="BIM only bounds the network from above. The paper's own attack on 1-NN also fools it.",
    ),
    Claim(
        id="mnist-nn-better-exact",
        source="Section 8.4",
        claim="Beyond ε = 0.3, 1-NN is far more robust than the robust network.",
        paper="substantially",
        quantity="1-NN's exact robust accuracy",
        band=above(0.2),
        tables=("certified",),
        measure=partial(_accuracy, eps=0.4, dataset="mnist", kind="exact"),
        aspect="conclusion",
        caveat="At ε = 0.4. The paper words this as robustness to BIM's examples, made for the network.",
    ),
    Claim(
        id="neighbor-attack-fools-nn",
        source="Section 8.4, Figure 13",
        claim="The neighbour attack fools 1-NN.",
        paper="tricked",
        quantity="Accuracy at ε = 0.3",
        band=below(0.7),
        tables=("fig13",),
        measure=partial(_accuracy, eps=0.3, attack="neighbor", classifier="nearest_neighbor"),
        caveat=_WALK,
    ),
    Claim(
        id="neighbor-attack-spares-network",
        source="Section 8.4, Figure 13",
        claim="Its examples do not fool the robust network.",
        paper="not tricked",
        quantity="Accuracy at ε = 0.3",
        band=above(0.9),
        tables=("fig13",),
        measure=partial(_accuracy, eps=0.3, attack="neighbor", classifier="network"),
        caveat=_WALK,
    ),
    Claim(
        id="neighbor-attack-confidence",
        source="Section 8.4, Figure 14",
        claim="The robust network stays sure of the original digit on 1-NN's adversarial examples.",
        paper="0.91 on one image",
        quantity="Share of them where it gives the true label over half its probability",
        band=above(0.5),
        tables=("fig14",),
        measure=_confidence,
        caveat="Whether people would read them as other digits is not tested.",
    ),
    Claim(
        id="mnist-natural-fgsm",
        source="Appendix C.2, Figure 17",
        claim="Under FGSM, 1-NN is far more accurate than the natural network.",
        paper="substantially",
        quantity=_LEAD,
        band=above(0.2),
        tables=("fig17",),
        measure=partial(_lead, budgets=(0.2, 0.3), model="natural", attack="fgsm"),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-fgsm-comparable",
        source="Appendix C.2, Figure 17",
        claim="Under FGSM, 1-NN is comparable to the robust network up to ε = 0.3.",
        paper="comparable",
        quantity=_LEAD,
        band=near(0, 0.1),
        tables=("fig17",),
        measure=partial(_lead, budgets=(0.1, 0.2, 0.3), **_ROBUST_FGSM),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-fgsm-nn",
        source="Appendix C.2, Figure 17",
        claim="1-NN keeps 78% on the robust network's FGSM examples at ε = 0.5.",
        paper="0.78",
        quantity="Accuracy",
        band=near(0.78, 0.05),
        tables=("fig17",),
        measure=partial(_accuracy, eps=0.5, classifier="nearest_neighbor", **_ROBUST_FGSM),
        caveat=_WEIGHTS,
    ),
    Claim(
        id="mnist-fgsm-network",
        source="Appendix C.2, Figure 17",
        claim="FGSM at ε = 0.5 takes the robust network to 39%.",
        paper="0.39",
        quantity="Accuracy",
        band=near(0.39, 0.05),
        tables=("fig17",),
        measure=partial(_accuracy, eps=0.5, classifier="network", **_ROBUST_FGSM),
        caveat=_WEIGHTS,
    ),
]
