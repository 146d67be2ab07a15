"""The figures of networks on Circles and Planes (sections 8.1 and 8.2, appendices C.1, D and H)."""

import math
from dataclasses import replace
from typing import Any

from codim.config import Config
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, call
from codim.plan.stages import Declaration
from codim.plan.synthetic import Synthetic


def declare_circles(config: Config) -> dict[str, Declaration]:
    synthetic = Synthetic(config)
    return {
        "fig9": _natural(synthetic, "adam", "Adam"),
        "fig12": synthetic.declaration(
            "The angles between FGSM perturbations and the normal space of Circles, by codimension.",
            call("codim.papers.geometry.synthetic.plots:angle_histograms"),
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
        measure = call("codim.papers.geometry.synthetic.measures:perturbation_angles", manifold=manifold_of(trained))
        found = synthetic.attacked(trained, "fgsm", budgets=[1.0])
        tables.append(stages.evaluation(trained, "angles", measure, {"examples": found}))
    return tables


def manifold_of(subject: Artifact) -> Call:
    return call("codim.geometry.manifolds:Circles", codim=subject.columns["codim"])


_CURVES = "codim.plots.accuracy:accuracy_panels"


def declare_planes(config: Config) -> dict[str, Declaration]:
    synthetic = Synthetic(config)
    trained = [batch for cover in config.planes.covers for batch in synthetic.on_planes("adam", cover)]
    sparsest = [synthetic.planes(codim, max(config.planes.covers)) for codim in config.codimensions]
    return {
        "fig10": _adversarial(synthetic, "adam", "Adam"),
        "fig11": synthetic.declaration(
            "Adversarial training on Planes as the training grid gets denser, under BIM and exactly.",
            call(_CURVES, by=["cover"], classifier="network"),
            [*synthetic.accuracy(trained), *synthetic.exact(trained), *map(synthetic.exact_neighbors, sparsest)],
            _method(config, "Adam"),
            compares_covers=True,
        ),
        "fig16": _adversarial(synthetic, "sgd", "SGD"),
    }


def _adversarial(synthetic: Synthetic, optimizer: str, name: str) -> Declaration:
    trained = synthetic.on_planes(optimizer)
    return synthetic.declaration(
        f"Accuracy under L2 BIM of networks trained adversarially on Planes with {name}, by codimension, "
        "beside their exact robust accuracy, and of 1-NN on the same points.",
        call(_CURVES),
        synthetic.accuracy(trained) + synthetic.exact(trained),
        _method(synthetic.config, name),
    )


def _method(config: Config, optimizer: str) -> str:
    against = f"L2 PGD at ε = {config.training.eps:g} with the “{config.training.adversary}” step"
    return f"Planes, {optimizer}, trained against {against}, attacked by BIM."


def declare_boundaries(config: Config) -> dict[str, Declaration]:
    synthetic, adversary = Synthetic(config), config.training.adversary
    lines = synthetic.planes(1, dimension=1)
    method = f"Planes in two dimensions, Adam, trained against L2 PGD with the “{adversary}” step."
    path = config.evaluation.model_dump(include={"steps", "step_size"})
    paths = call("codim.papers.geometry.synthetic.measures:attack_paths", eps=1.0, **path)
    field = call("codim.papers.geometry.synthetic.measures:gradient_field")
    trained = synthetic.networks(lines, "adam", adversary)
    attacked = [stages.evaluation(batch, "paths", paths) for batch in trained]
    fields = synthetic.declaration(
        "The direction and length of the loss's gradient around adversarially trained Planes in two "
        "dimensions, in float32 as cleverhans computes it, and without underflow.",
        call("codim.papers.geometry.synthetic.plots:gradient_maps"),
        [stages.evaluation(batch, "field", field) for batch in trained] + attacked,
        f"{method} Each point has the nearer plane's label. cleverhans shortens its step "
        "where this length is below 10⁻⁶ times the batch size.",
        bands=False,
    )
    return {
        "fig18": replace(fields, annotate=call("codim.papers.geometry.synthetic.plots:typical_field")),
        "fig19": synthetic.declaration(
            "Where PGD, FGSM and BIM take the test points of those networks, through cleverhans and with the "
            "sound step.",
            call("codim.papers.geometry.synthetic.plots:attack_arrows"),
            attacked + synthetic.exact(trained),
            f"{method} L2, ε = 1. Progress is the mean distance that the points move toward the other plane: "
            "at 1 they reach the decision axis. The axes have different scales.",
            bands=False,
        ),
        "fig22": _sections(synthetic),
    }


def _sections(synthetic: Synthetic) -> Declaration:
    window, heights = {"half_side": 5.0, "pixels": 120}, [-5, -3, -1, 0, 1, 3, 5]
    circles, longest = synthetic.circles(2), synthetic.config.training.epochs

    def sections(subject: Artifact, classifier: str, **columns: Any) -> Artifact:
        measure = call(
            "codim.papers.geometry.synthetic.measures:cross_sections", classifier=classifier, heights=heights, **window
        )
        others = None if classifier == "network" else stages.NEAREST_NEIGHBOR
        cost = subject.cost.of_passes(len(heights) * window["pixels"] ** 2 * len(subject.settings.get("seeds", ())))
        return stages.evaluation(subject, "sections", measure, cost=cost, classifiers=others, **columns)

    trained = [
        (batch, epochs)
        for optimizer in ("sgd", "adam")
        for epochs in sorted({math.ceil(longest / 10), longest})
        for batch in synthetic.networks(circles, optimizer, epochs=epochs)
    ]
    networks = [sections(batch, "network", epochs=epochs) for batch, epochs in trained]
    exact = [made for batch, epochs in trained for made in synthetic.exact([batch], epochs=epochs)]
    return synthetic.declaration(
        "Cross-sections of the decision boundaries around Circles in three dimensions, for SGD and Adam early "
        "and late in training, and for 1-NN.",
        call("codim.papers.geometry.synthetic.plots:section_grid", **window),
        [*networks, sections(circles, "nearest_neighbor"), *exact],
        f"The training circles lie in z = 0. Each network panel averages {synthetic.config.retrainings} retrainings.",
        bands=False,
        explained=["epochs"],
    )
