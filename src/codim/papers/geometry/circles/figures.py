"""Naturally trained networks on Circles (sections 8.1 and 8.2, appendix C.1)."""

from codim.config import Config
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, call
from codim.plan.declaration import Declaration
from codim.plan.synthetic import Synthetic


def declare_circles(config: Config) -> dict[str, Declaration]:
    synthetic = Synthetic(config)
    return {
        "fig9": _natural(synthetic, "adam", "Adam"),
        "fig12": synthetic.declaration(
            "The angles between FGSM perturbations and the normal space of Circles, by codimension.",
            call("codim.papers.geometry.circles.plots:angle_histograms"),
            angles(synthetic),
            "Circles, SGD, natural training, L2 FGSM at ε = 1.",
        ),
        "fig15": _natural(synthetic, "sgd", "SGD"),
    }


def _natural(synthetic: Synthetic, optimizer: str, name: str) -> Declaration:
    trained = synthetic.on_circles(optimizer)
    return synthetic.declaration(
        f"Accuracy under L2 FGSM and BIM of networks trained naturally on Circles with {name}, by "
        "codimension, beside their exact robust accuracy, and of 1-NN on the same points.",
        call("codim.plots.accuracy:accuracy_panels", by=["attack", "classifier"], columns=2),
        synthetic.accuracy(trained, "fgsm") + synthetic.accuracy(trained, "bim") + synthetic.exact(trained),
        f"Circles, {name}, natural training.",
    )


def angles(synthetic: Synthetic) -> list[Artifact]:
    tables = []
    for trained in synthetic.on_circles("sgd"):
        measure = call("codim.papers.geometry.circles.angles:perturbation_angles", manifold=manifold_of(trained))
        found = synthetic.attacked(trained, "fgsm", budgets=[1.0])
        tables.append(stages.evaluation(trained, "angles", measure, {"examples": found}))
    return tables


def manifold_of(subject: Artifact) -> Call:
    return call("codim.geometry.manifolds:Circles", codim=subject.columns["codim"])
