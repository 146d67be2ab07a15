"""Experiments that go beyond the paper, to test its conclusions: certificates, other adversaries, controls."""

from dataclasses import replace
from typing import Any

from codim.config import Config
from codim.papers.geometry.circles.figures import angles, manifold_of
from codim.papers.geometry.mnist.figures import MnistStudy
from codim.plan import stages
from codim.plan.artifact import Artifact, call
from codim.plan.costs import SECONDS_AN_EXACT_RADIUS
from codim.plan.stages import Declaration
from codim.plan.synthetic import ENGINES_OFF, Synthetic

SMALL_INITIALIZATION = 0.1
WEIGHT_DECAY = 0.01  # over SGD's schedule, this shrinks an untrained weight sixfold


def declare(config: Config) -> dict[str, Declaration]:
    study = Synthetic(config)
    return {
        "certified": _certified(study, MnistStudy(config)),
        "adversaries": _adversaries(study),
        "controls": _controls(study),
    }


def _exact(study: Synthetic, data: Artifact) -> Artifact:
    known = {"budgets": study.config.evaluation.budgets, "reach": 1.0, "cover": data.columns["cover"]}
    measure = call("codim.papers.geometry.checks.guarantees:exact_with_guarantee", **known)
    return stages.evaluation(data, "exact", measure, classifiers=stages.NEAREST_NEIGHBOR)


def _certified(study: Synthetic, images: MnistStudy) -> Declaration:
    config, mnist = study.config, images.mnist
    trained = study.on_circles("adam") + study.on_planes("adam")
    brackets = call(
        "codim.papers.geometry.checks.brackets:network_brackets", **config.evaluation.model_dump(exclude={"backend"})
    )
    exact = call("codim.jobs.radii:exact_nearest_neighbor", norm="inf", budgets=mnist.budgets)
    exact_cost = images.search_cost(mnist.test_images, SECONDS_AN_EXACT_RADIUS)
    synthetic = study.declaration(
        "The exact robustness of 1-NN beside its accuracy on the networks' adversarial examples, with the "
        "networks' own robustness bracketed between a certificate and the best attack.",
        call("codim.papers.geometry.checks.certified_plot:certified_panels"),
        [
            *study.accuracy(trained),
            *(stages.evaluation(batch, "brackets", brackets) for batch in trained),
            *(_exact(study, make(codim)) for make in (study.circles, study.planes) for codim in config.codimensions),
            *images.iterative_attacks(),
            stages.evaluation(
                images.data,
                "exact-linf",
                exact,
                sample=mnist.test_images,
                cost=exact_cost,
                classifiers=stages.NEAREST_NEIGHBOR,
            ),
        ],
        "The networks of Figures 9, 10 and 13. A point whose radius equals the budget counts as fooled.",
    )
    notes = images.notes(
        "Theorem 3 does not apply on MNIST, where 1-NN measures in L2 and the attack in L∞.", mnist.test_images
    )
    return replace(
        synthetic, notes=[*synthetic.notes, *notes], scale="smoke" if synthetic.scale == "smoke" else images.scale
    )


def _adversaries(study: Synthetic) -> Declaration:
    trained = [batch for rule in ("cleverhans", "sign", "pgd") for batch in study.on_planes("adam", adversary=rule)]
    certify = call(
        "codim.papers.geometry.checks.brackets:network_certificates", budgets=study.config.evaluation.budgets
    )
    return study.declaration(
        "Figure 10 under each of three L2 training adversaries, with the networks' certified accuracy.",
        call("codim.plots.accuracy:accuracy_panels", by=["kind", "adversary"], columns=3),
        study.accuracy(trained) + [stages.evaluation(batch, "certified", certify) for batch in trained],
        "Planes, Adam, attacked by BIM. “cleverhans” shortens its step where the gradient is tiny, “sign” steps "
        "by the gradient's sign, and “pgd” always takes the whole normalised step.",
    )


def _controls(study: Synthetic) -> Declaration:
    config = study.config
    attacks = {"attacks": ["fgsm", "bim"], "norm": "2", **config.evaluation.model_dump()}
    measure = call("codim.papers.geometry.checks.measures:network_under_attacks", **attacks)
    described: dict[str, Any] = {"norm": "2", "backend": config.evaluation.backend}
    evaluations = [
        stages.evaluation(batch, "attacked", measure, variant=variant, **described)
        for optimizer in ("adam", "sgd")
        for variant in ("baseline", "zeroed", "small_init", "weight_decay", "rotated")
        for codim in config.codimensions
        for batch in _varied(study, variant, optimizer, codim)
    ]
    for codim in config.codimensions:
        make = call("codim.papers.geometry.checks.datasets:staggered_planes", codim=codim, cover=config.planes.cover)
        staggered = _variant(study.planes(codim), "staggered", make)
        evaluations += study.accuracy(study.networks(staggered, "adam", config.training.adversary))
        evaluations.append(_exact(study, staggered))
        circles = study.circles(codim)
        chance = call("codim.papers.geometry.circles.angles:random_angles", manifold=manifold_of(circles))
        evaluations.append(stages.evaluation(circles, "random-angles", chance, variant="random_directions"))
    return study.declaration(
        "Is it codimension, or weights that training never touches? Figures 9 and 15 under four changes, Figure "
        "10 with staggered grids, and Figure 12 against random directions.",
        call("codim.papers.geometry.checks.control_plot:control_panels"),
        [*evaluations, *angles(study)],
        f"Top rows: Circles under L2 BIM; the CSV has FGSM too. Smaller start: first-layer weights × "
        f"{SMALL_INITIALIZATION}. Weight decay: {WEIGHT_DECAY}.",
        explained=["weight_decay", "architecture"],
    )


def _varied(study: Synthetic, variant: str, optimizer: str, codim: int) -> list[Artifact]:
    """Naturally trained networks on Circles, with one thing changed."""
    data = study.circles(codim)
    if variant == "baseline":
        return study.networks(data, optimizer)
    if variant == "weight_decay":
        return study.networks(data, optimizer, variant=variant, weight_decay=WEIGHT_DECAY)
    if variant == "rotated":
        make = call(
            "codim.papers.geometry.checks.datasets:rotated_circles",
            codim=codim,
            samples=study.config.circles.samples,
            seed=0,
        )
        return study.networks(_variant(data, variant, make), optimizer)
    start = {"scale": 0.0, "first_column": 2} if variant == "zeroed" else {"scale": SMALL_INITIALIZATION}
    architecture = call(
        "codim.papers.geometry.checks.networks:rescaled_network", **study.architecture(data)["with"], **start
    )
    return study.networks(data, optimizer, variant=variant, architecture=architecture)


def _variant(data: Artifact, variant: str, make: dict[str, object]) -> Artifact:
    columns = {name: value for name, value in data.columns.items() if name != "n_train"} | {"variant": variant}
    return stages.dataset(f"{data.label}-{variant}", make, data.hints["test_shape"], None, ENGINES_OFF, **columns)
