"""L2 robustness of networks that are trained to be L∞-robust (section 4)."""

import math

from codim.config import Config
from codim.plan import stages
from codim.plan.artifact import Artifact, call
from codim.plan.costs import PASSES_AN_UPDATE, Cost, dense_pass
from codim.plan.stages import Declaration, changed_settings, changes_note

_SECONDS_A_RADIUS = 1.2  # at an effort of 1, as a mean over the dimensions


def declare(config: Config) -> dict[str, Declaration]:
    chosen, budgets = config.tradeoff, [step / 40 for step in range(61)]
    lengths = chosen.model_dump(include={"epochs", "learning_rate"})
    recipe = call("codim.training.recipe:Recipe", **lengths, schedule="linear", ramp=0.5)
    evaluations: list[Artifact] = []
    for d in chosen.dimensions:
        eps = chosen.share_of_reach / math.sqrt(d)
        make = call("codim.datasets.synthetic:spheres", dimension=d - 1, codim=1, samples=chosen.samples, seed=0)
        data = stages.dataset(
            f"spheres-d{d}",
            make,
            (2 * chosen.samples, d),
            dataset="spheres",
            codim=1,
            ambient_dimension=d,
        )
        loss = call("codim.certify.relu_bound:robust_loss", eps=eps, norm="inf")
        cost = Cost(device=stages.device_for(config, heavy=False), seconds_a_pass=dense_pass(d * chosen.hidden_units))
        points = 2 * chosen.samples * chosen.epochs * min(chosen.retrainings, config.seeds_per_job)
        trained = stages.networks(
            data,
            "certified-linf",
            call("codim.models.shallow:shallow_network", inputs=d, hidden_units=chosen.hidden_units),
            call("codim.training.loop:retrain", recipe=recipe, loss=loss),
            stages.seed_batches(chosen.retrainings, config.seeds_per_job),
            cost.of_passes(2 * PASSES_AN_UPDATE * points),  # the bound runs the network twice
            optimizer="adam",
            adversary="none",
            variant="certified_loss",
        )
        measure = call(
            "codim.papers.geometry.tradeoff.measures:l2_radii", budgets=budgets, trained_eps=eps, effort=chosen.effort
        )
        radii = (2 * d + 200) * min(chosen.retrainings, config.seeds_per_job)
        searching = Cost(seconds=radii * _SECONDS_A_RADIUS * chosen.effort)
        evaluations += [stages.evaluation(batch, "l2-radii", measure, cost=searching) for batch in trained]
    reduced = any(
        getattr(chosen, key) < getattr(Config().tradeoff, key) for key in ("epochs", "samples", "retrainings")
    )
    figure = Declaration(
        "L2 robustness of networks trained to be L∞-robust on concentric spheres, as the dimension rises, at the "
        "poles and at random points, beside the exact distance to the L∞ decision axis.",
        call("codim.papers.geometry.tradeoff.plots:norm_tradeoff"),
        evaluations,
        notes=[
            f"Radii 1 and 3, {chosen.samples:,} points a sphere, {chosen.hidden_units} hidden units, {chosen.epochs} "
            f"epochs of Adam on Wong and Kolter's loss at ε = {chosen.share_of_reach:g}/√d. Distances, from "
            "the inner sphere, come from the exact search. "
            f"Means of {chosen.retrainings} retrainings, with 95% intervals over them and the random points.",
            changes_note(changed_settings(config, Config(), "tradeoff"), "the defaults"),
        ],
        scale="smoke" if reduced else "paper",
    )
    return {"fig2": figure}
