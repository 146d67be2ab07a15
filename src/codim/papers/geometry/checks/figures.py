"""Experiments that go beyond the paper: certificates, other adversaries, other networks, and controls."""

from dataclasses import replace

from codim.comparisons.plan import declare_comparison, settings_of
from codim.config import Config
from codim.config.comparison import Comparison
from codim.papers.geometry.mnist.figures import MnistPlan
from codim.papers.geometry.synthetic.figures import angles, manifold_of
from codim.plan import stages
from codim.plan.artifact import Artifact, call
from codim.plan.costs import SECONDS_AN_EXACT_RADIUS
from codim.plan.stages import Declaration, changed_settings
from codim.plan.synthetic import Synthetic, in_effect, still_the_papers

SMALL_INITIALIZATION = 0.1
WEIGHT_DECAY = 0.01  # over SGD's schedule, this shrinks an untrained weight sixfold


def declare(config: Config) -> dict[str, Declaration]:
    synthetic = Synthetic(config)
    return {
        "certified": _certified_figure(synthetic),
        "certified_mnist": _certified_mnist_figure(MnistPlan(config)),
        "adversaries": _adversaries(synthetic),
        "controls": _controls(synthetic),
        "architectures": _architectures(config),
    }


def _exact(synthetic: Synthetic, data: Artifact) -> Artifact:
    known = {"budgets": synthetic.config.evaluation.budgets, "reach": 1.0, "cover": data.columns["cover"]}
    measure = call("codim.papers.geometry.synthetic.measures:exact_with_guarantee", **known)
    return stages.evaluation(data, "exact", measure, classifiers=stages.NEAREST_NEIGHBOR)


def _certified_figure(synthetic: Synthetic) -> Declaration:
    trained = synthetic.on_circles("adam") + synthetic.on_planes("adam")
    datasets = [
        make(codim) for make in (synthetic.circles, synthetic.planes) for codim in synthetic.config.codimensions
    ]
    return synthetic.declaration(
        "The exact robustness of the networks and of 1-NN on Circles and Planes, beside 1-NN's accuracy on the "
        "networks' adversarial examples.",
        call("codim.papers.geometry.checks.plots:certified_panels"),
        [*synthetic.accuracy(trained), *synthetic.exact(trained), *(_exact(synthetic, data) for data in datasets)],
        "The networks of Figures 9 and 10. A point whose radius equals the budget counts as fooled.",
    )


def _certified_mnist_figure(images: MnistPlan) -> Declaration:
    mnist = images.mnist
    exact = call("codim.jobs.radii:robust_accuracy", classifier="nearest_neighbor", norm="inf", budgets=mnist.budgets)
    cost, others = images.search_cost(mnist.test_images, SECONDS_AN_EXACT_RADIUS), stages.NEAREST_NEIGHBOR
    radii = stages.evaluation(images.data, "exact-linf", exact, sample=mnist.test_images, cost=cost, classifiers=others)
    return Declaration(
        "Figure 13 beside the exact robustness of 1-NN.",
        call("codim.papers.geometry.checks.plots:mnist_panels"),
        [*images.iterative_attacks(), radii],
        notes=images.notes("Theorem 3 does not apply: 1-NN measures in L2, and the attack in L∞.", mnist.test_images),
        scale=images.scale,
    )


def _adversaries(synthetic: Synthetic) -> Declaration:
    trained = [batch for rule in ("cleverhans", "sign", "pgd") for batch in synthetic.on_planes("adam", adversary=rule)]
    return synthetic.declaration(
        "The exact robust accuracy of Figure 10's networks under each of three L2 training adversaries.",
        call("codim.plots.accuracy:accuracy_panels", by=["adversary"]),
        synthetic.exact(trained),
        "Planes, Adam, exact robust accuracy. “cleverhans” shortens its step where the gradient is tiny, “sign” steps "
        "by the gradient's sign, and “pgd” always takes the whole normalised step.",
    )


def _architectures(config: Config) -> Declaration:
    """The paper's network, and then each change to it alone."""
    section, ends = config.architectures, [config.codimensions[0], config.codimensions[-1]]
    shared = {"codim": ends, "test_points": section.test_points}
    changes = [{}, *({key: getattr(section, key)} for key in ("hidden_layers", "hidden_units", "activation"))]
    asked = [Comparison.model_validate(shared | change) for change in changes]
    settings = list(dict.fromkeys(setting for each in asked for setting in settings_of(each, config)))
    caption = "Does codimension's cost on Circles survive a change of the network's depth, width or activation?"
    sections = "retrainings", "codimensions", "circles", "training", "evaluation.budgets", "architectures"
    figure = declare_comparison(config, asked[0], settings, caption)
    changes_made = in_effect(changed_settings(config, Config(), *sections), figure.evaluations)
    judged = all(still_the_papers(key, *both) for key, both in changes_made.items())
    return replace(figure, scale="paper" if judged else "smoke")


def _controls(synthetic: Synthetic) -> Declaration:
    config = synthetic.config
    evaluations = [
        made
        for optimizer in ("adam", "sgd")
        for variant in ("baseline", "zeroed", "small_init", "weight_decay", "rotated")
        for codim in config.codimensions
        for made in synthetic.exact(_control_networks(synthetic, variant, optimizer, codim))
    ]
    for codim in config.codimensions:
        make = call("codim.papers.geometry.checks.datasets:staggered_planes", codim=codim, cover=config.planes.cover)
        staggered = _variant(synthetic.planes(codim), "staggered", make)
        evaluations += synthetic.exact(synthetic.networks(staggered, "adam", config.training.adversary))
        evaluations.append(synthetic.exact_neighbors(staggered))
        circles = synthetic.circles(codim)
        chance = call("codim.papers.geometry.synthetic.measures:random_angles", manifold=manifold_of(circles))
        evaluations.append(stages.evaluation(circles, "random-angles", chance, variant="random_directions"))
    return synthetic.declaration(
        "Is it codimension, or weights that training never touches? Figures 9 and 15 under four changes, Figure "
        "10 with staggered grids, and Figure 12 against random directions.",
        call("codim.papers.geometry.checks.plots:control_panels"),
        [*evaluations, *angles(synthetic)],
        f"All curves are exact L2 robust accuracy. Top rows: Circles. Smaller start: first-layer weights × "
        f"{SMALL_INITIALIZATION}. Weight decay: {WEIGHT_DECAY}.",
        explained=["weight_decay", "architecture"],
    )


def _control_networks(synthetic: Synthetic, variant: str, optimizer: str, codim: int) -> list[Artifact]:
    """Naturally trained networks on Circles, with one thing changed."""
    data = synthetic.circles(codim)
    if variant == "baseline":
        return synthetic.networks(data, optimizer)
    if variant == "weight_decay":
        return synthetic.networks(data, optimizer, variant=variant, weight_decay=WEIGHT_DECAY)
    if variant == "rotated":
        make = call(
            "codim.papers.geometry.checks.datasets:rotated_circles",
            codim=codim,
            samples=synthetic.config.circles.samples,
            seed=0,
        )
        return synthetic.networks(_variant(data, variant, make), optimizer)
    start = {"scale": 0.0, "first_column": 2} if variant == "zeroed" else {"scale": SMALL_INITIALIZATION}
    architecture = call(
        "codim.papers.geometry.checks.networks:rescaled_network", **synthetic.architecture(data)["with"], **start
    )
    return synthetic.networks(data, optimizer, variant=variant, architecture=architecture, shallow=True)


def _variant(data: Artifact, variant: str, make: dict[str, object]) -> Artifact:
    columns = {name: value for name, value in data.columns.items() if name != "n_train"} | {"variant": variant}
    return stages.dataset(f"{data.label}-{variant}", make, data.hints["test_shape"], **columns)
