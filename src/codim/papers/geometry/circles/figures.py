"""Naturally trained networks on Circles (sections 8.1 and 8.2, appendix C.1)."""

from codim.config import Config
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, call
from codim.plan.declaration import Declaration
from codim.plan.synthetic import Synthetic


def declare(config: Config) -> dict[str, Declaration]:
    study = Synthetic(config)
    return {
        "fig9": _natural(study, "adam", "Adam"),
        "fig12": study.declaration(
            "The angles between FGSM perturbations and the normal space of Circles, by codimension.",
            call("codim.papers.geometry.circles.plots:angle_histograms"),
            angles(study),
            "Circles, SGD, natural training, L2 FGSM at ε = 1.",
        ),
        "fig15": _natural(study, "sgd", "SGD"),
    }


def _natural(study: Synthetic, optimizer: str, name: str) -> Declaration:
    trained = study.on_circles(optimizer)
    return study.declaration(
        f"Accuracy under L2 FGSM and BIM of networks trained naturally on Circles with {name}, by "
        "codimension, beside their exact robust accuracy, and of 1-NN on the same points.",
        call("codim.plots.accuracy:accuracy_panels", by=["attack", "classifier"], columns=2),
        study.accuracy(trained, "fgsm") + study.accuracy(trained, "bim") + study.exact(trained),
        f"Circles, {name}, natural training.",
    )


def angles(study: Synthetic) -> list[Artifact]:
    tables = []
    for trained in study.on_circles("sgd"):
        measure = call("codim.papers.geometry.circles.angles:perturbation_angles", manifold=manifold_of(trained))
        found = study.attacked(trained, "fgsm", budgets=[1.0])
        tables.append(stages.evaluation(trained, "angles", measure, {"examples": found}))
    return tables


def manifold_of(subject: Artifact) -> Call:
    return call("codim.geometry.manifolds:Circles", codim=subject.columns["codim"])
