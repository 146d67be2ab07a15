"""The Circles and Planes experiments (sections 8.1 and 8.2, appendix C.1)."""

import math
from collections.abc import Iterable
from typing import Any

from codim.config import Config
from plan import stages
from plan.artifact import Artifact, Call, call
from plan.costs import PASSES_AN_UPDATE, SLOWDOWN_THROUGH_CLEVERHANS, Cost, dense_pass
from plan.stages import Declaration

_PASSES_IN_ROW_SPACE = 4  # a whole attack


class Synthetic:
    """Equal requests give equal file names, so figures share their models without further ado."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def circles(self, codim: int) -> Artifact:
        samples = self.config.circles.samples
        make = call("codim.datasets.synthetic:spheres", dimension=1, codim=codim, samples=samples, seed=0)
        shape = 2 * samples, 1 + codim
        return stages.dataset(f"circles-codim{codim}", make, shape, dataset="circles", codim=codim)

    def planes(self, codim: int, cover: float | None = None, dimension: int = 2) -> Artifact:
        cover = cover or self.config.planes.cover
        make = call("codim.datasets.synthetic:planes", codim=codim, cover=cover, dimension=dimension)
        per_axis = math.ceil(10 * math.sqrt(dimension) / cover)
        shape = 2 * (per_axis - 1) ** dimension, dimension + codim
        columns = {"dataset": "planes", "codim": codim, "cover": cover, "n_train": 2 * per_axis**dimension}
        name = "planes" if dimension == 2 else f"planes{dimension}"
        return stages.dataset(f"{name}-codim{codim}-cover{cover:g}", make, shape, **columns)

    def networks(
        self,
        data: Artifact,
        optimizer: str,
        adversary: str = "none",
        *,
        retrainings: int | None = None,
        variant: str | None = None,
        architecture: Call | None = None,
        **recipe: Any,
    ) -> list[Artifact]:
        config, training = self.config, self.config.training
        recipe = training.model_dump(include={"epochs", "batch_size", "learning_rate"}) | recipe
        recipe |= {"optimizer": optimizer, "schedule": "step" if optimizer == "sgd" else "constant"}
        opponent = training.model_dump(include={"eps", "steps", "step_size"})
        opponent |= {
            "rule": adversary,
            "backend": "codim" if adversary == "pgd" else training.backend,
        }
        fit = call(
            "codim.training.retraining:retrain",
            recipe=recipe,
            adversary=None if adversary == "none" else opponent,
        )
        return stages.networks(
            data,
            "-".join(filter(None, (optimizer, adversary, variant))),
            architecture or self.architecture(data),
            fit,
            stages.seed_batches(retrainings or config.retrainings, config.seeds_per_job),
            self.training_cost(data, adversary, recipe["epochs"], opponent["backend"]),
            optimizer=optimizer,
            adversary=adversary,
            variant=variant or data.columns["variant"],
        )

    def training_cost(self, data: Artifact, adversary: str, epochs: int, backend: str) -> Cost:
        config, (tested, inputs) = self.config, data.hints["test_shape"]
        attack = 2 * config.training.steps
        if adversary != "none" and backend == "cleverhans":
            attack *= SLOWDOWN_THROUGH_CLEVERHANS
        elif adversary != "sign":
            attack = 0 if adversary == "none" else _PASSES_IN_ROW_SPACE
        points = data.columns.get("n_train", tested) * epochs * min(config.seeds_per_job, config.retrainings)
        rate = dense_pass(inputs * config.training.hidden_units)
        cost = Cost(device=stages.device_for(config, heavy=False), seconds_a_pass=rate)
        return cost.of_passes(points * (PASSES_AN_UPDATE + attack))

    def architecture(self, data: Artifact) -> Call:
        sizes = {"inputs": data.hints["test_shape"][1], "hidden_units": self.config.training.hidden_units}
        return call("codim.models.shallow:shallow_network", **sizes)

    def on_circles(self, optimizer: str) -> list[Artifact]:
        """Naturally trained networks, at every codimension."""
        data = map(self.circles, self.config.codimensions)
        return [batch for circles in data for batch in self.networks(circles, optimizer)]

    def on_planes(self, optimizer: str, cover: float | None = None, adversary: str | None = None) -> list[Artifact]:
        """Adversarially trained networks, at every codimension."""
        adversary = adversary or self.config.training.adversary
        data = [self.planes(codim, cover) for codim in self.config.codimensions]
        return [batch for planes in data for batch in self.networks(planes, optimizer, adversary)]

    def attacked(self, trained: Artifact, attack: str = "bim", **changes: Any) -> Artifact:
        return stages.gradient_examples(trained, attack, "2", **self.config.evaluation.model_dump() | changes)

    def accuracy(self, trained: Iterable[Artifact], attack: str = "bim") -> list[Artifact]:
        return [stages.accuracy(self.attacked(batch, attack)) for batch in trained]

    def angles(self, trained: Artifact) -> Artifact:
        measure = call("codim.analysis.angles:perturbation_angles", manifold=self.circles_manifold(trained))
        found = self.attacked(trained, "fgsm", budgets=[1.0])
        return stages.evaluation(trained, "angles", measure, {"examples": found})

    @staticmethod
    def circles_manifold(subject: Artifact) -> Call:
        return call("codim.geometry.manifolds:Circles", codim=subject.columns["codim"])

    def declaration(
        self, caption: str, draw: Call, evaluations: Iterable[Artifact], method: str, *, bands: bool = True
    ) -> Declaration:
        """A figure of these networks, which says on its face how they were made and at what scale."""
        config, paper = self.config, Config()
        if bands:
            method += f" Means of {config.retrainings} retrainings, with 95% intervals."
        reduced = [
            f"{mine} {name} (paper: {theirs})"
            for name, mine, theirs in (
                ("retrainings", config.retrainings, paper.retrainings),
                ("epochs", config.training.epochs, paper.training.epochs),
                ("points a circle", config.circles.samples, paper.circles.samples),
                ("hidden units", config.training.hidden_units, paper.training.hidden_units),
            )
            if mine < theirs
        ]
        unsound = config.evaluation.backend == "cleverhans"
        unlike = any(
            getattr(config, section).model_dump(exclude=free) != getattr(paper, section).model_dump(exclude=free)
            for section, free in (("training", {"backend"}), ("evaluation", {"budgets"}), ("planes", {"covers"}))
        )
        notes = [
            method,
            stages.reach_note(**config.evaluation.model_dump(exclude={"backend"})),
            "Some settings differ from the paper's." if unlike and not reduced else "",
            "Attacks ran through cleverhans, whose step stalls on confident networks." if unsound else "",
            f"Below the paper's scale: {', '.join(reduced)}." if reduced else "",
        ]
        return Declaration(caption, draw, evaluations, notes=notes, scale="smoke" if reduced or unlike else "paper")

    def adversarial_method(self, optimizer: str) -> str:
        training = self.config.training
        against = f"L2 PGD at ε = {training.eps:g} with the “{training.adversary}” step"
        return f"Planes, {optimizer}, trained against {against}, attacked by BIM."


def declare(config: Config) -> dict[str, Declaration]:
    study = Synthetic(config)
    curves = "codim.plots.accuracy:accuracy_panels"

    def natural(optimizer: str, name: str) -> Declaration:
        trained = study.on_circles(optimizer)
        return study.declaration(
            f"Accuracy under L2 FGSM and BIM of networks trained naturally on Circles with {name}, by "
            "codimension, and of 1-NN on the same points.",
            call(curves, by=["attack", "classifier"], columns=2),
            study.accuracy(trained, "fgsm") + study.accuracy(trained, "bim"),
            f"Circles, {name}, natural training.",
        )

    def adversarial(optimizer: str, name: str) -> Declaration:
        return study.declaration(
            f"Accuracy under L2 BIM of networks trained adversarially on Planes with {name}, by codimension, "
            "and of 1-NN on the same points.",
            call(curves),
            study.accuracy(study.on_planes(optimizer)),
            study.adversarial_method(name),
        )

    return {
        "fig9": natural("adam", "Adam"),
        "fig10": adversarial("adam", "Adam"),
        "fig11": study.declaration(
            "Adversarial training on Planes as the training grid gets denser.",
            call(curves, by=["cover"], classifier="network"),
            [table for cover in config.planes.covers for table in study.accuracy(study.on_planes("adam", cover))],
            study.adversarial_method("Adam"),
        ),
        "fig12": study.declaration(
            "The angles between FGSM perturbations and the normal space of Circles, by codimension.",
            call("codim.plots.angles:angle_histograms"),
            map(study.angles, study.on_circles("sgd")),
            "Circles, SGD, natural training, L2 FGSM at ε = 1.",
        ),
        "fig15": natural("sgd", "SGD"),
        "fig16": adversarial("sgd", "SGD"),
    }
