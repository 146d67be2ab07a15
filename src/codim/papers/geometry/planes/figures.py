"""Adversarially trained networks on Planes (section 8.1, appendix C.1)."""

from codim.config import Config
from codim.plan.artifact import call
from codim.plan.declaration import Declaration
from codim.plan.synthetic import Synthetic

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
