"""The experiments of Adversarial Spheres (Gilmer et al. 2018)."""

from dataclasses import replace
from typing import Any

from codim.config import Config
from codim.config.papers import Spheres
from codim.papers.geometry.mnist.figures import MnistPlan
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, call
from codim.plan.costs import PASSES_AN_UPDATE, Cost, dense_pass
from codim.plan.stages import Declaration, changed_settings, changes_note

PAPER_DIMENSION = 500
PAPER_TRAINING_POINTS, PAPER_TEST_POINTS = 50_000_000, 20_000_000


_ARCHITECTURES = {"relu": "relu_network", "quadratic": "QuadraticNetwork"}
_HALF_SPACE_SHARES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
_FEWEST_POINTS_FOR_VERDICTS = 1_000_000


class SpheresPlan:
    """Declares the spheres' data, networks and figures with the settings in `config`."""

    def __init__(self, config: Config) -> None:
        spheres = self.spheres = config.spheres
        self.cost = Cost(spheres.threads, device=stages.device_for(config, heavy=True), heavy=True)
        self.changes = changed_settings(config, Config(), "spheres")
        self.changes.pop("spheres.threads", None)
        self.path = {"steps": spheres.steps, "step_size": spheres.step_size}
        compared = [spheres.other_dimension_points] if spheres.other_dimensions else []
        self.relu, *long = self.fully_trained = [
            self.network("relu", spheres.relu_points, [*spheres.snapshots, *compared], dimension=dimension)
            for dimension in dict.fromkeys([spheres.dimension, *sorted(spheres.long_dimensions)])
        ]
        short = set(spheres.other_dimensions) - {spheres.dimension, *spheres.long_dimensions}
        self.other_dimensions = [
            *(self.network("relu", spheres.other_dimension_points, [], dimension=each) for each in sorted(short)),
            *long,
        ]
        self.other_widths = [
            self.network(
                "relu", spheres.other_width_points or spheres.relu_points, spheres.snapshots, hidden_units=width
            )
            for width in sorted(set(spheres.other_widths) - {spheres.hidden_units})
        ]
        self.quadratics = [self.network("quadratic", spheres.quadratic_points, spheres.snapshots)]
        if spheres.training_set:
            limited = spheres.training_set_points, spheres.snapshots
            self.quadratics.append(self.network("quadratic", *limited, training_set=spheres.training_set))

    def data(self, dimension: int) -> Artifact:
        shape = {"dimension": dimension, "outer_radius": self.spheres.outer_radius}
        starts = self.spheres.attacked_points
        make = call("codim.papers.spheres.data:attack_starts", per_sphere=starts, **shape)
        return stages.dataset(
            f"spheres-n{dimension}",
            make,
            (2 * starts, dimension),
            dataset="spheres",
            codim=1,
            **shape,
        )

    def network(
        self, model: str, points: int, snapshots: list[int], training_set: int | None = None, **changes: int
    ) -> Artifact:
        """Declare one training run. `changes` may set `dimension` and `hidden_units`."""
        size = self.spheres.model_dump(include={"dimension", "hidden_units"}) | changes
        fit = call(
            "codim.papers.spheres.training:train_online",
            snapshots=sorted({points, *(earlier for earlier in snapshots if earlier < points)}),
            training_set=training_set,
            **self.spheres.model_dump(include={"outer_radius", "batch_size", "learning_rate"}),
        )
        label = f"{model}{size['hidden_units']}" + (f"-set{training_set}" if training_set else "")
        start = {"initialization": self.spheres.initialization} if model == "relu" else {}
        architecture = call(f"codim.papers.spheres.networks:{_ARCHITECTURES[model]}", **size, **start)
        weights = size["hidden_units"] * size["dimension"]
        if model == "relu":  # it has a second hidden layer
            weights += size["hidden_units"] ** 2
        cost = replace(self.cost, seconds_a_pass=dense_pass(weights)).of_passes(PASSES_AN_UPDATE * points)
        columns: dict[str, Any] = {"model": model, "hidden_units": size["hidden_units"]}
        columns |= {"variant": "fixed_set" if training_set else "online", "training_set": training_set or 0}
        columns |= {"optimizer": "adam", "adversary": "none"}
        data = self.data(size["dimension"])
        return stages.networks(data, label, architecture, fit, [range(1)], cost, **columns)[0]

    def errors(self, trained: Artifact) -> Artifact:
        """Each snapshot's error rate and distance to an error, on each sphere."""
        spheres = self.spheres
        attack = call("codim.papers.spheres.attack:manifold_sweep", **self.path)
        described: dict[str, Any] = {"attack": "manifold", "norm": "2", "backend": "codim"}
        snapshots = len(trained.settings["fit"]["with"]["snapshots"]) + 1  # the last is measured twice
        budgets, passes = [2 * spheres.outer_radius], 2 * spheres.steps * snapshots
        found = stages.examples(trained, "manifold", attack, budgets, passes=passes, **described)
        final_points = spheres.test_points if trained in self.fully_trained else spheres.other_test_points
        measure = call(
            "codim.papers.spheres.measures:errors_on_spheres",
            final_test_points=final_points,
            test_points=spheres.other_test_points,
            **spheres.model_dump(include={"outer_radius", "enough_errors"}),
        )
        cost = trained.cost.of_passes(final_points + snapshots * spheres.other_test_points / 2)  # many end early
        return stages.evaluation(trained, "errors", measure, {"examples": found}, cost=cost)

    def slices(self) -> Artifact:
        shape = {"outer_radius": self.spheres.outer_radius, "resolution": self.spheres.slice_resolution}
        measure = call("codim.papers.spheres.measures:boundary_slices", **shape, **self.path)
        return stages.evaluation(self.relu, "slices", measure)

    def figure(
        self, caption: str, draw: Call, evaluations: list[Artifact], method: str, tabulate: Call | None = None
    ) -> Declaration:
        """A figure that states its settings and sample counts, and which of those are below the paper's."""
        spheres, shown = self.spheres, [made.inputs["networks"] for made in evaluations]
        models = {made.columns[key] for made in shown for key in ("model", "variant")}
        counts = [
            ("fixed_set", "points drawn from the fixed set", spheres.training_set_points, PAPER_TRAINING_POINTS),
            ("relu", "ReLU training points", spheres.relu_points, PAPER_TRAINING_POINTS),
            ("relu", "test points", spheres.test_points, PAPER_TEST_POINTS),
            ("quadratic", "quadratic training points", spheres.quadratic_points, PAPER_TRAINING_POINTS),
        ]
        reduced = [(what, ours, paper) for model, what, ours, paper in counts if model in models and ours < paper]
        # The networks at other n and of other widths are named, but the main network's claims don't wait for them.
        asides = [
            (f"training points {what}", points, PAPER_TRAINING_POINTS)
            for what, points, networks in (
                ("at other n", spheres.other_dimension_points, set(self.other_dimensions) - set(self.fully_trained)),
                ("at other widths", spheres.other_width_points, set(self.other_widths)),
            )
            if points and points < PAPER_TRAINING_POINTS and networks.intersection(shown)
        ]
        fewer = "; ".join(f"{ours:,} {what} ({paper:,})" for what, ours, paper in [*reduced, *asides])
        notes = [
            f"n = {spheres.dimension}, R = {spheres.outer_radius:g}; Adam {spheres.learning_rate:g}, "
            f"batches of {spheres.batch_size}, one training run a network. {method}",
            f"Below the paper's scale (in brackets): {fewer}." if fewer else "",
            changes_note(self.changes, "the defaults"),
        ]
        setting = {"dimension", "outer_radius", "hidden_units", "pair_points"}
        comparable = spheres.model_dump(include=setting) == Spheres().model_dump(include=setting)
        comparable &= "fixed_set" not in models or spheres.training_set == Spheres().training_set
        comparable &= all(ours >= _FEWEST_POINTS_FOR_VERDICTS for _, ours, _ in reduced)
        scale = "shortened" if reduced else "paper"
        return Declaration(caption, draw, evaluations, tabulate, notes, scale if comparable else "smoke")


def declare(config: Config) -> dict[str, Declaration]:
    plan, spheres, mnist = SpheresPlan(config), config.spheres, MnistPlan(config)
    references = "codim.papers.spheres.references"
    counting = (
        f"Errors are counted on up to {spheres.other_test_points:,} fresh points, half on each sphere, "
        f"and to {spheres.enough_errors} errors a sphere at most; bars are exact 95% intervals."
    )
    attacking = (
        f"The attack starts from {spheres.attacked_points} points a sphere and takes up to {spheres.steps} "
        f"steps of {spheres.step_size:g}; its distances only bound those to the nearest error from above."
    )
    fully_trained = " and ".join(str(trained.columns["dimension"]) for trained in plan.fully_trained)
    half_spaces = call("codim.papers.spheres.measures:principal_half_spaces", shares=_HALF_SPACE_SHARES)
    return {
        "spheres_relu": plan.figure(
            "A ReLU network on two concentric spheres: its error on fresh samples, the distance to the "
            "errors that the manifold attack finds, and how both change with the dimension.",
            call("codim.papers.spheres.plots:relu_panels", dimension=spheres.dimension),
            [plan.errors(trained) for trained in (plan.relu, *plan.other_dimensions)],
            f"{counting} The final network at n = {fully_trained} is tested on up to "
            f"{spheres.test_points:,}. {attacking}",
            call(f"{references}:closest_pair", dimension=spheres.dimension, points=spheres.pair_points),
        ),
        "spheres_slices": plan.figure(
            "The ReLU network's decision boundary in planes through the origin, spanned by random directions "
            "and by those of errors that the manifold attack finds on the outer and on the inner sphere.",
            call("codim.papers.spheres.plots:slice_panels"),
            [plan.slices()],
            f"An adversarial direction is where the manifold attack ends after {spheres.steps} steps of "
            f"{spheres.step_size:g}. Each plane's axes are orthonormal.",
        ),
        "spheres_quadratic": plan.figure(
            "The quadratic network: its axis coefficients against the range in which it makes no error, its "
            "error rate far into the tail, and how much of the input a classifier can ignore.",
            call("codim.papers.spheres.plots:quadratic_panels"),
            [plan.errors(trained) for trained in plan.quadratics],
            f"{counting} An arrow marks the upper limit where none was seen.",
            call(f"{references}:ignorable_input", outer_radius=spheres.outer_radius),
        ),
        "spheres_bound": plan.figure(
            "The mean distance to an error against the error rate, for each network and stage of training, "
            "under the bound that a spherical cap sets; and how far the attack overstates that distance.",
            call("codim.papers.spheres.plots:bound_panels"),
            [plan.errors(trained) for trained in (plan.relu, *plan.other_widths, *plan.quadratics)],
            f"Quadratic networks' rates are exact. ReLU networks' are counted on up to "
            f"{spheres.other_test_points:,} points ({spheres.test_points:,} for the final 2 × "
            f"{spheres.hidden_units}). Bars are 95% intervals. {attacking} "
            "A point may therefore lie above the bound.",
            call(f"{references}:cap_bound", dimension=spheres.dimension),
        ),
        "spheres_mnist": Declaration(
            "Half-spaces along MNIST's principal directions as error sets: the test images' mean distance to "
            "them, against the bound for a sphere of the same dimension and total variance.",
            call("codim.papers.spheres.plots:half_space_panels"),
            [stages.evaluation(mnist.data, "half-spaces", half_spaces, seed=0)],
            notes=[
                "The training images set each direction and threshold, and all test images are measured. "
                "Distances are in pixel space, with values in [0, 1], and may lead out of that box.",
                *mnist.notes("", None)[-2:],  # those about the images
            ],
            scale="smoke" if mnist.scale == "smoke" else "paper",
        ),
    }
