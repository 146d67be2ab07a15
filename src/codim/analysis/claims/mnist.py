"""Claims about MNIST (sections 8.3 and 8.4, appendix C.2)."""

from functools import partial

import pandas as pd

from codim.analysis.claims.claim import Claim, Parts, above, below, near
from codim.analysis.claims.quantities import accuracy_at, difference, select
from codim.analysis.intervals import accuracy_interval, mean_interval

_WEIGHTS = "The paper attacked Madry et al.'s published weights; ours are trained anew."
_WALK = "The paper gives neither k, the steps nor the budget of this attack."


def _accuracy(table: pd.DataFrame, eps: float, **values: str) -> Parts:
    return {"": accuracy_at(eps)(select(table, **values))}


def _lead(
    table: pd.DataFrame, budgets: tuple[float, ...], model: str, attack: str, kind: str = "transfer"
) -> Parts:
    """1-NN's accuracy less the attacked network's."""
    table = select(table, dataset="mnist")
    attacked = select(table, model=model, attack=attack)
    neighbor = select(table if kind == "exact" else attacked, classifier="nearest_neighbor", kind=kind)
    network = select(attacked, classifier="network")
    return {
        f"ε {eps:g}": difference(accuracy_at(eps)(neighbor), accuracy_at(eps)(network)) for eps in budgets
    }


def _final(table: pd.DataFrame, attack: str) -> Parts:
    last = select(table, attack=attack, norm="inf", epsilon=0.3).tail(1)
    return {"": accuracy_interval(last["accuracy"], int(last["n_points"].iloc[0]))} if len(last) else {}


def _behind_pgd(table: pd.DataFrame) -> Parts:
    projection, pgd = _final(table, "projection"), _final(table, "pgd")
    return {"": difference(projection[""], pgd[""])} if projection and pgd else {}


def _confidence(table: pd.DataFrame) -> Parts:
    images = select(table, attack="neighbor").groupby("image").first()
    return {"": mean_interval(images["confidence"] * (images["network_label"] == images["label"]))}


_LEAD = "1-NN's accuracy less the network's"
_ROBUST_BIM = {"model": "robust", "attack": "bim"}
_ROBUST_FGSM = {"model": "robust", "attack": "fgsm"}

# fmt: off
CLAIMS = [
    Claim(
        "projection-accuracy", "Section 8.3", "The projection attack leaves the robust network at 90.6% (L∞, ε = 0.3).",
        "0.906", "Accuracy", near(0.906, 0.03), ("projection_attack",), partial(_final, attack="projection"),
        caveat=_WEIGHTS,
    ),
    Claim(
        "projection-near-white-box", "Section 8.3", "The projection attack comes within 2 points of a white-box one.",
        "0.018", "Its accuracy less PGD's", below(0.02), ("projection_attack",), _behind_pgd, "conclusion",
        f"{_WEIGHTS} Its white-box attack was stronger than PGD.",
    ),
    Claim(
        "mnist-natural-bim", "Section 8.4, Figure 13", "Under BIM, 1-NN is far more accurate than the natural network.",
        "substantially", _LEAD, above(0.2), ("fig13",),
        partial(_lead, budgets=(0.2, 0.3), model="natural", attack="bim"), caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-comparable", "Section 8.4, Figure 13", "Under BIM, 1-NN is comparable to the robust network up to ε = 0.3.",
        "comparable", _LEAD, near(0, 0.1), ("fig13",), partial(_lead, budgets=(0.1, 0.2, 0.3), **_ROBUST_BIM),
        caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-bim-nn", "Section 8.4, Figure 13", "1-NN keeps 78% on the robust network's BIM examples at ε = 0.5.",
        "0.78", "Accuracy", near(0.78, 0.05), ("fig13",),
        partial(_accuracy, eps=0.5, classifier="nearest_neighbor", **_ROBUST_BIM), caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-bim-network", "Section 8.4, Figure 13", "BIM at ε = 0.5 takes the robust network to 0%.",
        "0", "Accuracy", below(0.02), ("fig13",), partial(_accuracy, eps=0.5, classifier="network", **_ROBUST_BIM),
        caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-nn-comparable-exact", "Section 8.4", "1-NN is about as robust as the robust network up to ε = 0.3.",
        "comparable", "1-NN's exact robust accuracy less the network's under BIM", near(0, 0.1), ("certified",),
        partial(_lead, budgets=(0.1, 0.2, 0.3), kind="exact", **_ROBUST_BIM), "conclusion",
        "BIM only bounds the network from above. The paper's own attack on 1-NN also fools it.",
    ),
    Claim(
        "mnist-nn-better-exact", "Section 8.4", "Beyond ε = 0.3, 1-NN is far more robust than the robust network.",
        "substantially", "1-NN's exact robust accuracy", above(0.2), ("certified",),
        partial(_accuracy, eps=0.4, dataset="mnist", kind="exact"), "conclusion",
        "At ε = 0.4. The paper words this as robustness to BIM's examples, made for the network.",
    ),
    Claim(
        "neighbor-attack-fools-nn", "Section 8.4, Figure 13", "The neighbour attack fools 1-NN.",
        "tricked", "Accuracy at ε = 0.3", below(0.7), ("fig13",),
        partial(_accuracy, eps=0.3, attack="neighbor", classifier="nearest_neighbor"), caveat=_WALK,
    ),
    Claim(
        "neighbor-attack-spares-network", "Section 8.4, Figure 13", "Its examples do not fool the robust network.",
        "not tricked", "Accuracy at ε = 0.3", above(0.9), ("fig13",),
        partial(_accuracy, eps=0.3, attack="neighbor", classifier="network"), caveat=_WALK,
    ),
    Claim(
        "neighbor-attack-confidence", "Section 8.4, Figure 14",
        "The robust network stays sure of the original digit on 1-NN's adversarial examples.",
        "0.91 on one image", "Confidence in the true label on the pictured images (0 where it is wrong)", above(0.5),
        ("fig14",), _confidence, caveat="Whether people would read them as other digits is not tested.",
    ),
    Claim(
        "mnist-natural-fgsm", "Appendix C.2, Figure 17", "Under FGSM, 1-NN is far more accurate than the natural network.",
        "substantially", _LEAD, above(0.2), ("fig17",),
        partial(_lead, budgets=(0.2, 0.3), model="natural", attack="fgsm"), caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-fgsm-comparable", "Appendix C.2, Figure 17",
        "Under FGSM, 1-NN is comparable to the robust network up to ε = 0.3.",
        "comparable", _LEAD, near(0, 0.1), ("fig17",), partial(_lead, budgets=(0.1, 0.2, 0.3), **_ROBUST_FGSM),
        caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-fgsm-nn", "Appendix C.2, Figure 17", "1-NN keeps 78% on the robust network's FGSM examples at ε = 0.5.",
        "0.78", "Accuracy", near(0.78, 0.05), ("fig17",),
        partial(_accuracy, eps=0.5, classifier="nearest_neighbor", **_ROBUST_FGSM), caveat=_WEIGHTS,
    ),
    Claim(
        "mnist-fgsm-network", "Appendix C.2, Figure 17", "FGSM at ε = 0.5 takes the robust network to 39%.",
        "0.39", "Accuracy", near(0.39, 0.05), ("fig17",),
        partial(_accuracy, eps=0.5, classifier="network", **_ROBUST_FGSM), caveat=_WEIGHTS,
    ),
]
# fmt: on
