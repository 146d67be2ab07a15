"""The MNIST experiments (sections 8.3 and 8.4, appendix C.2)."""

import math
import os
from dataclasses import replace
from functools import cached_property
from typing import Any

from codim.config import Config
from codim.config.papers import Checksums, Natural, Robust
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import Artifact, call
from codim.plan.costs import PASSES_AN_UPDATE, SECONDS_A_NEIGHBOR_SEARCH, SECONDS_AN_IMAGE_PASS, Cost
from codim.plan.stages import Declaration, changed_settings, changes_note

TRAINING_IMAGES, TEST_IMAGES = 60_000, 10_000
MODELS = ("natural", "robust")
_ACCURACY = "codim.jobs.evaluation:accuracy_under_attack"
_NEIGHBOR_ALONE = call(_ACCURACY, classifiers=["nearest_neighbor"], made_for="nearest_neighbor")


class MnistPlan:
    """Declares the MNIST data, networks and attacks with the settings in `config`."""

    def __init__(self, config: Config) -> None:
        self.mnist, self.backend = config.mnist, config.evaluation.backend
        places = "mnist.folder", "mnist.mirrors", "mnist.threads", "mnist.checksums", "mnist.training_images"
        self.changes = {
            key: both
            for key, both in changed_settings(config, Config(), "mnist").items()
            if not (key.startswith(places) or key.endswith("checkpoint"))
        }
        device = stages.device_for(config, heavy=True)
        self.cost = Cost(self.mnist.threads, 2500, device=device, heavy=True, seconds_a_pass=SECONDS_AN_IMAGE_PASS)

    def search_cost(self, count: int, seconds_each: float = SECONDS_A_NEIGHBOR_SEARCH) -> Cost:
        return replace(self.cost, device="cpu", seconds=count * seconds_each)

    @cached_property
    def data(self) -> Artifact:
        mnist = self.mnist
        contents = {"checksums": mnist.checksums.model_dump(), "training_images": mnist.training_images}
        folder = mnist.folder or os.environ.get("CODIM_MNIST_DIR")
        source = {"folder": folder and str(folder), "mirrors": mnist.mirrors}
        make = call("codim.datasets.mnist:read_mnist", **contents)
        return stages.dataset("mnist", make, (TEST_IMAGES, 28 * 28), source, dataset="mnist")

    def networks(self, model: str) -> list[Artifact]:
        """The `natural` or the `robust` networks. Each has its own job, so more retrainings reuse the first ones."""
        recipe: Natural = getattr(self.mnist, model)
        architecture = call("codim.models.convnet:madry_network", initialization=recipe.initialization)
        if recipe.checkpoint is not None:
            path = recipe.checkpoint.expanduser()
            if not path.is_file():
                raise UserError(f"config key mnist.{model}.checkpoint: there is no file {path}")
            fit = call("codim.papers.geometry.mnist.own_weights:adopt", weights=path)
            return stages.networks(self.data, f"{model}-own", architecture, fit, [range(1)], self.cost, model=model)
        schedule = {"epochs", "max_steps", "batch_size", "learning_rate", "schedule", "ramp"}
        adversary = None
        if isinstance(recipe, Robust):
            adversary = recipe.model_dump(include={"eps", "steps", "step_size", "precision", "compiled"})
            adversary |= {"rule": "pgd", "norm": "inf"}
        fit = call(
            "codim.training.loop:retrain",
            recipe=call("codim.training.recipe:Recipe", **recipe.model_dump(include=schedule)),
            adversary=adversary and call("codim.training.adversary:Adversary", **adversary),
        )
        columns = {"model": model, "optimizer": "adam", "adversary": "pgd" if adversary else "none"}
        images = recipe.epochs * (self.mnist.training_images or TRAINING_IMAGES)
        images = min(images, (recipe.max_steps or images) * recipe.batch_size)
        cost = self.cost.of_passes(images * (PASSES_AN_UPDATE + (2 * adversary["steps"] if adversary else 0)))
        seeds = stages.seed_batches(self.mnist.retrainings, 1)
        return stages.networks(self.data, model, architecture, fit, seeds, cost, **columns)

    def gradient_examples(self, network: Artifact, attack: str, backend: str = "codim", **changes: Any) -> Artifact:
        options = self.mnist.model_dump(include={"budgets", "steps", "step_size"})
        options |= {"norm": "inf", "sample": self.mnist.test_images, "backend": backend}
        return stages.gradient_examples(network, attack, **options | changes)

    def pgd(self, network: Artifact, norm: str = "inf", sample: int | None = None) -> Artifact:
        path: dict[str, Any] = {
            "steps": self.mnist.pgd_steps,
            "step_size": None,
            "sample": sample or self.mnist.test_images,
        }
        return self.gradient_examples(network, "pgd", norm=norm, budgets=[self.budget(norm)], **path)

    def budget(self, norm: str) -> float:
        return self.mnist.eps_inf if norm == "inf" else self.mnist.eps_2

    def against_neighbors(self, budgets: list[float], sample: int) -> Artifact:
        walk = {"k": self.mnist.neighbors, "steps": self.mnist.neighbor_steps}
        sweep = call("codim.papers.geometry.mnist.attacks:neighbor_sweep", norm="inf", **walk)
        described: dict[str, Any] = {"attack": "neighbor", "norm": "inf", "backend": "codim"}
        cost = self.search_cost(sample * len(budgets) * self.mnist.neighbor_steps)
        described |= {"sample": sample, "cost": cost, "classifiers": stages.NEAREST_NEIGHBOR}
        return stages.examples(self.data, "neighbor-linf", sweep, budgets, **described)

    def projection_examples(self, network: Artifact, norm: str) -> Artifact:
        mnist = self.mnist
        sweep = call(
            "codim.papers.geometry.mnist.attacks:projection_sweep",
            norm=norm,
            candidates=mnist.projection_candidates,
        )
        return stages.examples(
            network,
            f"projection-l{norm}",
            sweep,
            [self.budget(norm)],
            sample=mnist.projection_images,
            passes=mnist.projection_candidates,
            attack="projection",
            norm=norm,
            backend="codim",
        )

    def iterative_attacks(self) -> list[Artifact]:
        """Both classifiers' accuracy on BIM's examples for each network, and on those made for 1-NN."""
        on_neighbors = self.against_neighbors(self.mnist.budgets, self.mnist.test_images)
        transferred: dict[str, Any] = {"made_for": "nearest_neighbor", "classifiers": ["network"]}
        return [
            *(stages.accuracy(self.gradient_examples(network, "bim", self.backend)) for network in self.all_networks),
            *(stages.accuracy(on_neighbors, network, **transferred) for network in self.networks("robust")),
            stages.evaluation(
                self.data,
                "neighbor-linf-accuracy",
                _NEIGHBOR_ALONE,
                {"examples": on_neighbors},
                cost=self.search_cost(self.mnist.test_images * len(self.mnist.budgets)),
                classifiers=stages.NEAREST_NEIGHBOR,
                model="robust",  # the panel that it shares
            ),
        ]

    @property
    def all_networks(self) -> list[Artifact]:
        return [network for model in MODELS for network in self.networks(model)]

    @property
    def scale(self) -> str:
        mnist = self.mnist
        undertrained = any((recipe.max_steps or math.inf) < 1000 for recipe in (mnist.natural, mnist.robust))
        other_data = mnist.training_images or mnist.checksums != Checksums()
        other_attack = (mnist.robust.eps, mnist.steps, mnist.step_size, self.backend) != (0.3, 30, 0.05, "codim")
        few = mnist.test_images < 1000 or mnist.projection_candidates < TEST_IMAGES
        if undertrained or other_data or other_attack or few:
            return "smoke"
        return "paper" if min(mnist.test_images, mnist.projection_images) >= TEST_IMAGES else "shortened"

    @property
    def intervals(self) -> str:
        mnist = self.mnist
        own = [model for model in MODELS if getattr(mnist, model).checkpoint]
        if mnist.retrainings == 1 or len(own) == len(MODELS):
            return "95% intervals over images."
        alone = " or ".join(["no network", *(f"your own {model} one" for model in own)])
        return (
            f"Means of {mnist.retrainings} networks, with 95% intervals over both networks and images (over images "
            f"alone where a result involves {alone})."
        )

    def notes(self, method: str, sample: int | None) -> list[str]:
        mnist = self.mnist
        if sample is not None:
            images = f"All {TEST_IMAGES:,}" if sample >= TEST_IMAGES else f"A seeded sample of {sample:,}"
            method += f" {images} test images. {self.intervals}"
        recipes = [
            f"{model} network: {'your own weights' if recipe.checkpoint else _length(recipe)}"
            for model, recipe in (("natural", mnist.natural), ("robust", mnist.robust))
        ]
        return [
            method,
            stages.reach_note(mnist.budgets, mnist.steps, mnist.step_size),
            f"Training, where the paper used Madry et al.'s published weights: {'; '.join(recipes)}.",
            changes_note(self.changes, "the defaults"),
            f"Below the paper's scale: {mnist.training_images:,} training images." if mnist.training_images else "",
            "Not MNIST: made from test fixtures." if mnist.checksums != Checksums() else "",
        ]


def _length(recipe: Natural) -> str:
    return f"{recipe.max_steps:,} steps" if recipe.max_steps else f"{recipe.epochs} epochs"


def declare(config: Config) -> dict[str, Declaration]:
    plan, mnist, backend = MnistPlan(config), config.mnist, config.evaluation.backend
    robust = plan.networks("robust")
    curves = call("codim.plots.accuracy:accuracy_panels", by=["attack", "model"], hue="classifier")
    walk = f"the neighbour attack takes {mnist.neighbor_steps} steps with k = {mnist.neighbors}"
    through = " cleverhans ran the gradient attacks." if backend == "cleverhans" else ""
    pictured = min(mnist.test_images, 100)
    queries = "codim.papers.geometry.mnist.measures:accuracy_by_queries"
    figures = {
        "fig13": Declaration(
            "MNIST under L∞ attacks: BIM against the natural and the robust network, with 1-NN scored on the "
            "same images, and the attack on 1-NN, with the robust network scored on its images.",
            curves,
            plan.iterative_attacks(),
            notes=plan.notes(f"BIM takes {mnist.steps} steps; {walk}.{through}", mnist.test_images),
        ),
        "fig14": Declaration(
            "Test images, their adversarial examples for 1-NN, and those for the robust network, each with the "
            "robust network's prediction and confidence.",
            call("codim.papers.geometry.mnist.plots:image_gallery"),
            [
                stages.evaluation(
                    network,
                    "gallery",
                    call("codim.papers.geometry.mnist.measures:gallery"),
                    {
                        "against_neighbors": plan.against_neighbors([mnist.eps_inf], pictured),
                        "against_network": plan.gradient_examples(
                            network, "bim", budgets=[mnist.eps_inf], sample=pictured
                        ),
                    },
                    classifiers=stages.NEAREST_NEIGHBOR,
                )
                for network in robust
            ],
            notes=plan.notes(
                f"L∞, ε = {mnist.eps_inf:g}; {walk}. The first images of a seeded sample, one a digit, that both "
                "classifiers get right and both attacks fool; where too few are, those that come closest.",
                None,
            ),
        ),
        "fig17": Declaration(
            "MNIST under L∞ FGSM against the natural and the robust network, with 1-NN on the same images.",
            curves,
            [stages.accuracy(plan.gradient_examples(network, "fgsm", backend)) for network in plan.all_networks],
            notes=plan.notes(f"MNIST, FGSM in [0, 1].{through}", mnist.test_images),
        ),
        "projection_attack": Declaration(
            "The robust MNIST network under the gradient-free projection attack as its queries mount, beside PGD "
            "on the same images.",
            call("codim.papers.geometry.mnist.plots:query_curves"),
            [
                stages.evaluation(network, "queries", call(queries, gradient_steps=steps), {"examples": found})
                for norm in ("inf", "2")
                for network in robust
                for found, steps in (
                    (plan.projection_examples(network, norm), None),
                    (plan.pgd(network, norm, mnist.projection_images), mnist.pgd_steps),
                )
            ],
            notes=plan.notes(
                f"The robust network. {mnist.projection_candidates:,} test images are the candidates.",
                mnist.projection_images,
            ),
        ),
        "mnist_baselines": Declaration(
            "Clean accuracy of the two MNIST networks and of 1-NN on the whole test set, and the networks' "
            "accuracy under PGD.",
            call("codim.papers.geometry.mnist.plots:baseline_accuracies"),
            [
                *(
                    stages.evaluation(
                        network,
                        "clean",
                        call(_ACCURACY, classifiers=["network"]),
                        cost=plan.cost.of_passes(TEST_IMAGES),
                        attack="none",
                    )
                    for network in plan.all_networks
                ),
                stages.evaluation(
                    plan.data,
                    "clean",
                    _NEIGHBOR_ALONE,
                    cost=plan.search_cost(TEST_IMAGES),
                    classifiers=stages.NEAREST_NEIGHBOR,
                    attack="none",
                ),
                *(stages.accuracy(plan.pgd(network), classifiers=["network"]) for network in plan.all_networks),
            ],
            notes=plan.notes(f"PGD takes {mnist.pgd_steps} steps under L∞. {plan.intervals}", None),
        ),
    }
    return {name: replace(figure, scale=plan.scale) for name, figure in figures.items()}
