"""What trained networks' boundaries look like: section 4 and appendices D and H."""

import math

from codim.config import Config
from plan import stages
from plan.artifact import Artifact, call
from plan.costs import PASSES_AN_UPDATE, Cost, dense_pass
from plan.stages import Declaration
from plan.synthetic import Synthetic


def declare(config: Config) -> dict[str, Declaration]:
    study, adversary = Synthetic(config), config.training.adversary
    lines = study.planes(1, dimension=1)
    method = f"Planes in two dimensions, Adam, trained against L2 PGD with the “{adversary}” step."
    path = config.evaluation.model_dump(include={"steps", "step_size"})
    paths = call("codim.analysis.fields:attack_paths", eps=1.0, **path)
    (first,) = study.networks(lines, "adam", adversary, retrainings=1)
    return {
        "fig2": _tradeoff(config),
        "fig18": study.declaration(
            "The direction and length of the loss's gradient around adversarially trained Planes in two "
            "dimensions, in float32 as cleverhans computes it, and without underflow.",
            call("codim.plots.fields:gradient_maps"),
            [stages.evaluation(first, "field", call("codim.analysis.fields:gradient_field"))],
            f"{method} Retraining 0. Each point has the nearer plane's label. cleverhans shortens its step "
            "where this length is below 10⁻⁶ times the batch size.",
            bands=False,
        ),
        "fig19": study.declaration(
            "Where PGD, FGSM and BIM take the test points of those networks, through cleverhans and with the "
            "sound step.",
            call("codim.plots.fields:attack_arrows"),
            [stages.evaluation(batch, "paths", paths) for batch in study.networks(lines, "adam", adversary)],
            f"{method} L2, ε = 1. Arrows: retraining 0. Progress is the distance moved toward the other plane, "
            f"over {config.retrainings} retrainings. The axes have different scales.",
            bands=False,
        ),
        "fig22": _sections(study),
    }


def _tradeoff(config: Config) -> Declaration:
    chosen, budgets = config.tradeoff, [step / 40 for step in range(61)]
    recipe = chosen.model_dump(include={"epochs", "learning_rate"}) | {"schedule": "linear", "ramp": 0.5}
    evaluations: list[Artifact] = []
    for d in chosen.dimensions:
        eps = chosen.share_of_reach / math.sqrt(d)
        make = call("codim.datasets.synthetic:spheres", dimension=d - 1, codim=1, samples=chosen.samples, seed=0)
        data = stages.dataset(
            f"spheres-d{d}", make, (2 * chosen.samples, d), dataset="spheres", codim=1, ambient_dimension=d
        )
        loss = call("codim.certify.relu_bound:robust_loss", eps=eps, norm="inf")
        cost = Cost(device=stages.device_for(config, heavy=False), seconds_a_pass=dense_pass(d * chosen.hidden_units))
        points = 2 * chosen.samples * chosen.epochs * min(chosen.retrainings, config.seeds_per_job)
        trained = stages.networks(
            data,
            "certified-linf",
            call("codim.models.shallow:shallow_network", inputs=d, hidden_units=chosen.hidden_units),
            call("codim.training.retraining:retrain", recipe=recipe, loss=loss),
            stages.seed_batches(chosen.retrainings, config.seeds_per_job),
            cost.of_passes(2 * PASSES_AN_UPDATE * points),  # the bound runs the network twice
            optimizer="adam",
            adversary="none",
            variant="certified_loss",
        )
        measure = call("codim.analysis.tradeoff:l2_radii", budgets=budgets, trained_eps=eps)
        evaluations += [stages.evaluation(batch, "l2-radii", measure) for batch in trained]
    reduced = any(
        getattr(chosen, key) < getattr(Config().tradeoff, key) for key in ("epochs", "samples", "retrainings")
    )
    return Declaration(
        "L2 robustness of networks trained to be L∞-robust on concentric spheres, as the dimension rises, at the "
        "poles and at random points, beside the exact distance to the L∞ decision axis.",
        call("codim.plots.tradeoff:norm_tradeoff"),
        evaluations,
        notes=[
            f"Radii 1 and 3, {chosen.samples:,} points a sphere, {chosen.hidden_units} hidden units, {chosen.epochs} "
            f"epochs of Adam on Wong and Kolter's loss at ε = {chosen.share_of_reach:g}/√d. Distances, from "
            "the inner sphere, are the smallest that attacks found. "
            f"Means of {chosen.retrainings} retrainings, with 95% intervals.",
            "Below the default scale." if reduced else "",
        ],
        scale="smoke" if reduced else "paper",
    )


def _sections(study: Synthetic) -> Declaration:
    window, heights = {"half_side": 5.0, "pixels": 120}, [-5, -3, -1, 0, 1, 3, 5]
    circles, longest = study.circles(2), study.config.training.epochs

    def sections(subject: Artifact, classifier: str, **columns: int) -> Artifact:
        measure = call("codim.analysis.sections:cross_sections", classifier=classifier, heights=heights, **window)
        return stages.evaluation(subject, "sections", measure, None, sample=None, cost=None, **columns)

    networks = [
        sections(batch, "network", epochs=epochs)
        for optimizer in ("sgd", "adam")
        for epochs in sorted({math.ceil(longest / 10), longest})
        for batch in study.networks(circles, optimizer, epochs=epochs)
    ]
    return study.declaration(
        "Cross-sections of the decision boundaries around Circles in three dimensions, for SGD and Adam early "
        "and late in training, and for 1-NN.",
        call("codim.plots.sections:section_grid", **window),
        [*networks, sections(circles, "nearest_neighbor")],
        f"The training circles lie in z = 0. Each network panel averages {study.config.retrainings} retrainings.",
        bands=False,
    )
