"""Claims about MNIST (sections 8.3 and 8.4, appendix C.2)."""

from dataclasses import replace
from functools import partial

import pandas as pd

from codim.papers.claim import Claim, Parts, above, below, check, near
from codim.papers.quantities import accuracy, lead, select, still_sure

_FIG13, _FIG17 = "Section 8.4, Figure 13", "Appendix C.2, Figure 17"
_WEIGHTS = "The paper attacked Madry et al.'s published weights; ours are trained anew."
_PAST_BUDGET = f"{_WEIGHTS} Past the training budget, retrainings differ widely, so a verdict takes three."
_SEVERAL = "three robust networks (the config key mnist.retrainings)"
_WALK = "The paper gives neither k, the steps nor the budget of this attack."


def _accuracy(table: pd.DataFrame, eps: float, **values: str) -> Parts:
    return {"": accuracy(select(table, epsilon=eps, **values))}


def _lead(table: pd.DataFrame, budgets: tuple[float, ...], model: str, attack: str, kind: str = "transfer") -> Parts:
    """1-NN's accuracy less the attacked network's."""
    table = select(table, dataset="mnist")
    attacked = select(table, model=model, attack=attack)
    neighbor = select(table if kind == "exact" else attacked, classifier="nearest_neighbor", kind=kind)
    network = select(attacked, classifier="network")
    return {f"ε {eps:g}": lead(select(neighbor, epsilon=eps), select(network, epsilon=eps)) for eps in budgets}


def _whole_attack(table: pd.DataFrame, attack: str) -> pd.DataFrame:
    """Each network's last row, which has no limit on queries."""
    return select(table, attack=attack, norm="inf", epsilon=0.3).drop_duplicates("seed", keep="last")


def _projection_accuracy(table: pd.DataFrame) -> Parts:
    return {"": accuracy(_whole_attack(table, "projection"))}


def _behind_pgd(table: pd.DataFrame) -> Parts:
    return {"": lead(_whole_attack(table, "projection"), _whole_attack(table, "pgd"))}


def _confidence(table: pd.DataFrame) -> Parts:
    return {"": still_sure(select(table))}


def _networks(table: pd.DataFrame, model: str = "robust") -> int:
    return select(table, model=model)["seed"].nunique()


def _several_networks(table: pd.DataFrame) -> bool:
    return _networks(table) >= 3


def _basis(table: pd.DataFrame, model: str = "robust") -> str:
    count = _networks(table, model)
    if count > 1:
        return f"The intervals are over {count} networks and the test images."
    return "The intervals are over one network's test images." if count else ""


def _with_basis(claim: Claim) -> Claim:
    basis = _basis if claim.trained else lambda _: "The interval is over the test images."
    return replace(claim, basis=claim.basis or basis)


_LEAD = "1-NN's accuracy less the network's"


def _attack_claims(attack: str, source: str, table: str, left: float, band: tuple[float, float]) -> list[Claim]:
    """The claims about BIM or FGSM, which differ only in what is `left` of the robust network at ε = 0.5."""
    name, robust = attack.upper(), {"model": "robust", "attack": attack}
    past = partial(Claim, source=source, tables=(table,), caveat=_PAST_BUDGET, enough=_several_networks, takes=_SEVERAL)
    return [
        Claim(
            f"mnist-natural-{attack}", source, f"Under {name}, 1-NN is far more accurate than the natural network.",
            "substantially", _LEAD, above(0.2), (table,),
            partial(_lead, budgets=(0.2, 0.3), model="natural", attack=attack), caveat=_WEIGHTS,
            basis=partial(_basis, model="natural"),
        ),
        Claim(
            "mnist-comparable" if attack == "bim" else "mnist-fgsm-comparable", source,
            f"Under {name}, 1-NN is comparable to the robust network up to ε = 0.3.", "comparable", _LEAD,
            near(0, 0.1), (table,), partial(_lead, budgets=(0.1, 0.2, 0.3), **robust), caveat=_WEIGHTS,
        ),
        past(
            id=f"mnist-{attack}-beyond", claim=f"Under {name}, 1-NN is far ahead of the robust network beyond ε = 0.3.",
            paper="substantially", quantity=_LEAD, band=above(0.2),
            measure=partial(_lead, budgets=(0.4, 0.5), **robust),
        ),
        past(
            id=f"mnist-{attack}-nn", claim=f"1-NN keeps 78% on the robust network's {name} examples at ε = 0.5.",
            paper="0.78", quantity="Accuracy", band=near(0.78, 0.05),
            measure=partial(_accuracy, eps=0.5, classifier="nearest_neighbor", **robust),
        ),
        past(
            id=f"mnist-{attack}-network", claim=f"{name} at ε = 0.5 takes the robust network to {left:.0%}.",
            paper=f"{left:g}", quantity="Accuracy", band=band,
            measure=partial(_accuracy, eps=0.5, classifier="network", **robust),
        ),
    ]  # fmt: skip


# fmt: off
_CLAIMS = [
    Claim(
        "projection-accuracy", "Section 8.3", "The projection attack leaves the robust network at 90.6% (L∞, ε = 0.3).",
        "0.906", "Accuracy", near(0.906, 0.03), ("projection_attack",), _projection_accuracy,
        caveat=_WEIGHTS,
    ),
    Claim(
        "projection-near-white-box", "Section 8.3", "The projection attack comes within 2 points of a white-box one.",
        "0.018", "Its accuracy less PGD's", below(0.02), ("projection_attack",), _behind_pgd,
        caveat=f"{_WEIGHTS} Its white-box attack was stronger than PGD.",
    ),
    *_attack_claims("bim", _FIG13, "fig13", 0, below(0.02)),
    *_attack_claims("fgsm", _FIG17, "fig17", 0.39, near(0.39, 0.05)),
    Claim(
        "neighbor-attack-fools-nn", _FIG13, "The neighbour attack fools 1-NN.", "tricked", "Accuracy at ε = 0.3",
        below(0.7), ("fig13",), partial(_accuracy, eps=0.3, attack="neighbor", classifier="nearest_neighbor"),
        caveat=_WALK, trained=False,
    ),
    Claim(
        "neighbor-attack-spares-network", _FIG13, "Its examples do not fool the robust network.", "not tricked",
        "Accuracy at ε = 0.3", above(0.9), ("fig13",),
        partial(_accuracy, eps=0.3, attack="neighbor", classifier="network"), caveat=_WALK,
    ),
    Claim(
        "neighbor-attack-confidence", "Section 8.4, Figure 14",
        "The robust network stays sure of the original digit on 1-NN's adversarial examples.", "0.91 on one image",
        "Share of them where it gives the true label over half its probability", above(0.5), ("fig14",), _confidence,
        caveat="Whether people would read them as other digits is not tested.",
    ),
    check(
        "mnist-nn-comparable-exact",
        "Against the worst attack, is 1-NN about as robust on MNIST as the robust network up to ε = 0.3?",
        "1-NN's exact robust accuracy less the network's under BIM", near(0, 0.1), ("certified_mnist",),
        partial(_lead, budgets=(0.1, 0.2, 0.3), kind="exact", model="robust", attack="bim"),
        "BIM only bounds the network from above. The paper compares the two on examples made for the network.",
    ),
    check(
        "mnist-nn-better-exact", "Against the worst attack, does 1-NN stay robust on MNIST beyond ε = 0.3?",
        "1-NN's exact robust accuracy at ε = 0.4", above(0.2), ("certified_mnist",),
        partial(_accuracy, eps=0.4, dataset="mnist", kind="exact"), trained=False,
    ),
]
# fmt: on
CLAIMS = [_with_basis(claim) for claim in _CLAIMS]
