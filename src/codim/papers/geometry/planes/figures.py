"""Adversarially trained networks on Planes (section 8.1, appendix C.1)."""

from codim.config import Config
from codim.plan.artifact import call
from codim.plan.declaration import Declaration
from codim.plan.synthetic import Synthetic

_CURVES = "codim.plots.accuracy:accuracy_panels"


def declare(config: Config) -> dict[str, Declaration]:
    study = Synthetic(config)
    trained = [batch for cover in config.planes.covers for batch in study.on_planes("adam", cover)]
    sparsest = [study.planes(codim, max(config.planes.covers)) for codim in config.codimensions]
    return {
        "fig10": _adversarial(study, "adam", "Adam"),
        "fig11": study.declaration(
            "Adversarial training on Planes as the training grid gets denser, under BIM and exactly.",
            call(_CURVES, by=["cover"], classifier="network"),
            [*study.accuracy(trained), *study.exact(trained), *map(study.exact_neighbors, sparsest)],
            _method(config, "Adam"),
            compares_covers=True,
        ),
        "fig16": _adversarial(study, "sgd", "SGD"),
    }


def _adversarial(study: Synthetic, optimizer: str, name: str) -> Declaration:
    trained = study.on_planes(optimizer)
    return study.declaration(
        f"Accuracy under L2 BIM of networks trained adversarially on Planes with {name}, by codimension, "
        "beside their exact robust accuracy, and of 1-NN on the same points.",
        call(_CURVES),
        study.accuracy(trained) + study.exact(trained),
        _method(study.config, name),
    )


def _method(config: Config, optimizer: str) -> str:
    against = f"L2 PGD at ε = {config.training.eps:g} with the “{config.training.adversary}” step"
    return f"Planes, {optimizer}, trained against {against}, attacked by BIM."
