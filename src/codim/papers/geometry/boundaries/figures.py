"""What trained networks' boundaries look like: appendices D and H."""

import math
from dataclasses import replace
from typing import Any

from codim.config import Config
from codim.plan import stages
from codim.plan.artifact import Artifact, call
from codim.plan.declaration import Declaration
from codim.plan.synthetic import Synthetic


def declare_boundaries(config: Config) -> dict[str, Declaration]:
    synthetic, adversary = Synthetic(config), config.training.adversary
    lines = synthetic.planes(1, dimension=1)
    method = f"Planes in two dimensions, Adam, trained against L2 PGD with the “{adversary}” step."
    path = config.evaluation.model_dump(include={"steps", "step_size"})
    paths = call("codim.papers.geometry.boundaries.fields:attack_paths", eps=1.0, **path)
    field = call("codim.papers.geometry.boundaries.fields:gradient_field")
    trained = synthetic.networks(lines, "adam", adversary)
    attacked = [stages.evaluation(batch, "paths", paths) for batch in trained]
    fields = synthetic.declaration(
        "The direction and length of the loss's gradient around adversarially trained Planes in two "
        "dimensions, in float32 as cleverhans computes it, and without underflow.",
        call("codim.papers.geometry.boundaries.field_plots:gradient_maps"),
        [stages.evaluation(batch, "field", field) for batch in trained] + attacked,
        f"{method} Each point has the nearer plane's label. cleverhans shortens its step "
        "where this length is below 10⁻⁶ times the batch size.",
        bands=False,
    )
    return {
        "fig18": replace(fields, annotate=call("codim.papers.geometry.boundaries.typical:typical_field")),
        "fig19": synthetic.declaration(
            "Where PGD, FGSM and BIM take the test points of those networks, through cleverhans and with the "
            "sound step.",
            call("codim.papers.geometry.boundaries.field_plots:attack_arrows"),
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
            "codim.papers.geometry.boundaries.sections:cross_sections", classifier=classifier, heights=heights, **window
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
        call("codim.papers.geometry.boundaries.section_plots:section_grid", **window),
        [*networks, sections(circles, "nearest_neighbor"), *exact],
        f"The training circles lie in z = 0. Each network panel averages {synthetic.config.retrainings} retrainings.",
        bands=False,
        explained=["epochs"],
    )
