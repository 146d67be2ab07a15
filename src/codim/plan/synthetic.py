"""The paper's shallow networks, on Circles, Planes or a manifold of one's own."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from codim.config import Config
from codim.errors import UserError
from codim.geometry.sampling_conditions import grid_side
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, call, flatten_settings, parameters_of
from codim.plan.costs import (
    PASSES_A_WORST_CASE,
    PASSES_IN_ROW_SPACE,
    SECONDS_A_CELL,
    SECONDS_A_COORDINATE,
    SLOWDOWN_THROUGH_CLEVERHANS,
    STACK_PASS,
    STACK_PASS_A_WEIGHT,
    UPDATE_A_WEIGHT,
    UPDATE_BY_AUTOGRAD,
    UPDATE_IN_CLOSED_FORM,
    Cost,
    dense_pass,
)
from codim.plan.stages import Declaration, changed_settings, changes_note


class Layers(NamedTuple):
    """The hidden layers by which a network's jobs are sized. The activation is None if no engine is known to fit."""

    depth: int
    units: int
    activation: str | None

    @classmethod
    def declared(cls, architecture: Call, shallow: bool) -> Layers:
        """Read them from the call. A user's architecture counts as two layers, unless its keywords say more."""
        sizes = architecture["with"]
        units = _count(sizes, "hidden_units", 100)
        if shallow or architecture["call"] == call("codim:shallow_network")["call"]:
            return cls(1, units, "relu")
        if architecture["call"] == call("codim:dense_network")["call"]:
            return cls(_count(sizes, "hidden_layers", 1), units, sizes.get("activation", "relu"))
        return cls(_count(sizes, "hidden_layers", 2), units, None)


def training_cost(
    data: Artifact, network: Layers, recipe: dict[str, Any], adversary: dict[str, Any] | None, device: str
) -> Cost:
    """The cost of one retraining."""
    (tested, inputs), (layers, units, activation) = data.hints["test_shape"], network
    weights = inputs * units + (layers - 1) * units**2 if layers else inputs
    shallow, closed = (layers, activation) == (1, "relu"), activation in ("relu", "tanh")
    # Natural training in closed form passes over the weights of coordinates that are always 0.
    sparse = closed and layers and not (adversary or recipe.get("weight_decay") or data.hints.get("noisy"))
    trained = weights - units * ((data.columns["codim"] or 0) - 1) if sparse else weights
    seconds = (UPDATE_IN_CLOSED_FORM * max(1, layers) if closed else UPDATE_BY_AUTOGRAD) + UPDATE_A_WEIGHT * trained
    if adversary:
        passes = 2 * adversary["steps"]
        if adversary["backend"] == "cleverhans":
            seconds += passes * SLOWDOWN_THROUGH_CLEVERHANS * dense_pass(weights)
        elif shallow and adversary["rule"] != "sign" and str(adversary.get("norm", 2)) == "2":
            seconds += PASSES_IN_ROW_SPACE * dense_pass(weights)
        elif closed:
            seconds += passes * (STACK_PASS + STACK_PASS_A_WEIGHT * weights)
        else:
            seconds += passes * dense_pass(weights)
    points = data.columns.get("n_train", tested) * recipe["epochs"]
    mb = Cost.mb + 20 * weights // 10**6  # the weights, their gradient, Adam's moments and a copy
    return Cost(mb=mb, seconds=points * seconds, device=device, seconds_a_pass=dense_pass(weights), shallow=shallow)


def _count(sizes: dict[str, Any], key: str, usual: int) -> int:
    return sizes[key] if isinstance(sizes.get(key), int) else usual


_RECIPE = "codim.training.recipe:Recipe"
_OF_THE_ADVERSARY = {f"training.{key}" for key in ("adversary", "eps", "steps", "step_size", "backend")}


class Synthetic:
    """Declares datasets, networks and figures with the settings in `config`, which a `declare(config)` is given.

    Nothing runs at once: each method returns the description of files for the workflow to build. Equal requests give
    equal file names, so figures share their networks.
    """

    def __init__(self, config: Config) -> None:
        self.config = config

    def circles(self, codim: int, samples: int | None = None) -> Artifact:
        """Declare the Circles dataset in this codimension, with `samples` points a class, or the config's number."""
        samples = samples or self.config.circles.samples
        make = call("codim.datasets.synthetic:spheres", dimension=1, codim=codim, samples=samples, seed=0)
        shape = 2 * samples, 1 + codim
        return stages.dataset(f"circles-codim{codim}", make, shape, dataset="circles", codim=codim)

    def planes(self, codim: int, cover: float | None = None, dimension: int = 2) -> Artifact:
        """Declare the Planes dataset in this codimension. Its grid is a δ-cover for `cover`, or the config's."""
        cover = cover or self.config.planes.cover
        make = call("codim.datasets.synthetic:planes", codim=codim, cover=cover, dimension=dimension)
        per_axis = grid_side(dimension, cover)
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
        shallow: bool = False,
        trainer: Call | None = None,
        against: dict[str, Any] | None = None,
        **recipe: Any,
    ) -> list[Artifact]:
        """Declare networks that are trained on `data` from several seeds. Returns a list of batches, one for each job.

        Args:
            optimizer: "adam" or "sgd".
            adversary: "none", or the rule of an `Adversary` to train against.
            retrainings: The number of seeds, in place of the config's.
            variant: A word for the table's column of that name.
            architecture: A `call` of a function that builds a torch module, in place of `shallow_network`.
            shallow: Whether an `architecture` of your own has one hidden ReLU layer, which is quick to train.
            trainer: A `call` of your own training method. It is given `recipe` and `adversary` if it names them.
            against: Keywords of `Adversary` that replace the config's.
            recipe: Keywords of `Recipe` that replace the config's.
        """
        config, training, asked = self.config, self.config.training, dict(recipe)
        recipe = _recipe(config, optimizer) | asked
        opponent = training.model_dump(include={"eps", "steps", "step_size"})
        opponent |= {"rule": adversary, "backend": "codim" if adversary == "pgd" else training.backend}
        opponent |= against or {}
        method = {
            "recipe": call(_RECIPE, **recipe),
            "adversary": None if adversary == "none" else call("codim.training.adversary:Adversary", **opponent),
        }
        fit = _bind_method(trainer or call("codim.training.loop:retrain"), method, bool(asked))
        network, retrained = architecture or self.architecture(data), retrainings or config.retrainings
        device = stages.device_for(config, heavy=False)
        batches = stages.networks(
            data,
            "-".join(filter(None, (optimizer, adversary, variant))),
            network,
            fit,
            stages.seed_batches(retrained, config.seeds_per_job),
            training_cost(
                data, Layers.declared(network, shallow), recipe, opponent if method["adversary"] else None, device
            ),
            optimizer=optimizer,
            adversary=adversary,
            variant=variant or data.columns["variant"],
        )
        paper = dict(flatten_settings(call(_RECIPE, **_recipe(Config(), optimizer))))
        paper |= {"retrainings": Config().retrainings, "architecture": "one hidden ReLU layer"}
        asked |= {"retrainings": retrainings} if retrainings else {}
        asked |= {"architecture": _describe_call(architecture)} if architecture else {}
        asked |= {"trainer": _describe_call(trainer)} if trainer else {}
        asked |= {f"adversary.{key}": value for key, value in (against or {}).items()}
        hints: dict[str, Any] = {"asked": {key: (value, paper.get(key)) for key, value in asked.items()}}
        costs = [replace(each.cost, seconds=each.cost.seconds * len(each.settings["seeds"])) for each in batches]
        hints |= {"retrainings": retrained}
        return [replace(batch, hints=hints, cost=cost) for batch, cost in zip(batches, costs, strict=True)]

    def architecture(self, data: Artifact) -> Call:
        sizes = {"inputs": data.hints["test_shape"][1], "hidden_units": self.config.training.hidden_units}
        sizes |= {"classes": classes} if (classes := data.columns.get("classes", 2)) != 2 else {}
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
        found = stages.gradient_examples(trained, attack, "2", **self.config.evaluation.model_dump() | changes)
        paper = Config().evaluation.model_dump() if changes else {}
        asked = {key: (value, paper.get(key)) for key, value in changes.items() if key != "budgets"}
        return replace(found, hints=found.hints | {"asked": asked})

    def accuracy(self, trained: Iterable[Artifact], attack: str = "bim") -> list[Artifact]:
        return [stages.accuracy(self.attacked(batch, attack)) for batch in trained]

    def exact(
        self,
        trained: Iterable[Artifact],
        norm: str = "2",
        budgets: Sequence[float] = (),
        sample: int | None = None,
        **columns: Any,
    ) -> list[Artifact]:
        """Declare tables of the exact robust accuracy of these batches of networks, at `budgets` or the config's.

        They come from each network's radius at every test point, or at a `sample` of so many.
        """
        measure = self._curve(norm, budgets)
        return [
            stages.evaluation(
                batch,
                "exact",
                measure,
                sample=sample,
                cost=stages.exact_cost(batch, norm, sample),
                norm=norm,
                **columns,
            )
            for batch in trained
        ]

    def worst_case(
        self, trained: Iterable[Artifact], norm: str = "2", budgets: Sequence[float] = (), sample: int | None = None
    ) -> list[Artifact]:
        """Declare tables of the share of the test points that no attack fools, for networks that no solver takes."""
        measure = self._curve(norm, budgets, kind="worst_case")
        costs = {batch: stages.cost_of_passes(batch, sample, PASSES_A_WORST_CASE) for batch in trained}
        return [
            stages.evaluation(batch, "worst-case", measure, sample=sample, cost=cost, norm=norm)
            for batch, cost in costs.items()
        ]

    def exact_neighbors(
        self, data: Artifact, norm: str = "2", budgets: Sequence[float] = (), sample: int | None = None
    ) -> Artifact:
        measure = self._curve(norm, budgets, classifier="nearest_neighbor")
        tested, features = data.hints["test_shape"]
        compared = min(tested, sample or tested) * data.columns.get("n_train", tested)
        coordinates = features if data.hints.get("noisy") else 0  # the search skips constant ones
        cost = Cost(seconds=compared * (SECONDS_A_CELL + SECONDS_A_COORDINATE * coordinates))
        others = stages.NEAREST_NEIGHBOR
        return stages.evaluation(data, "exact", measure, sample=sample, cost=cost, classifiers=others, norm=norm)

    def _curve(self, norm: str, budgets: Sequence[float], **options: str) -> Call:
        budgets = budgets or self.config.evaluation.budgets
        return call("codim.jobs.radii:robust_accuracy", norm=norm, budgets=budgets, **options)

    def declaration(
        self,
        caption: str,
        draw: Call,
        evaluations: Iterable[Artifact],
        method: str,
        *,
        bands: bool = True,
        explained: Collection[str] = (),
        compares_covers: bool = False,
    ) -> Declaration:
        """Declare a figure. Its footnote names each setting that differs from the paper's.

        Args:
            caption: What the figure shows.
            draw: A `call` of a function from the table to a Matplotlib figure.
            evaluations: The tables that are joined into the figure's table.
            method: A sentence for the footnote on how the numbers were measured.
            bands: Whether the footnote should say that the curves are means with 95% intervals.
            explained: Keywords of `networks` that the figure varies on purpose, so that the footnote leaves them out.
            compares_covers: Whether the figure uses the config's `planes.covers`.
        """
        config, evaluations = self.config, list(evaluations)
        trained = [made.inputs["networks"] for made in evaluations if "networks" in made.inputs]
        datasets = tuple({made.inputs["dataset"].columns["dataset"] or "training" for made in evaluations})
        changes = changed_settings(config, Config(), "retrainings", "codimensions", "training", "evaluation", *datasets)
        changes = {key: both for key, both in changes.items() if key != "planes.covers" or compares_covers}
        changes = in_effect(changes, evaluations)
        smoke = not all(still_the_papers(key, *both) for key, both in changes.items())
        if {made.columns["codim"] for made in evaluations}.isdisjoint(config.codimensions):  # it has its own
            changes.pop("codimensions", None)
        asked = [made.hints.get("asked", {}) for made in trained]
        attacks = [each for made in evaluations for each in made.inputs.values() if each.stage == "attack"]
        every = [*asked, *(made.hints.get("asked", {}) for made in attacks)]
        for key in dict.fromkeys(key for each in every for key in each if key not in explained):
            pairs = [each[key] for each in every if key in each]
            ours, theirs = (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
            if all(key in each for each in asked):  # the config's value is not used at all
                changes = {name: both for name, both in changes.items() if name not in (key, f"training.{key}")}
            changes |= {key: (ours, theirs)} if ours != theirs else {}
        if bands and trained:
            counts = sorted({made.hints.get("retrainings", len(made.settings["seeds"])) for made in trained})
            means = " or ".join(map(str, counts))
            method += f" Means of {means} retrainings, with 95% intervals over them and the test points."
        paths = [made.settings["attack"]["with"] | {"budgets": made.settings["budgets"]} for made in attacks]
        short = [
            stages.reach_note(p["budgets"], p["steps"], p["step_size"])
            for p in paths
            if {"steps", "step_size"} <= set(p)
        ]
        unsound = any(made.columns["backend"] == "cleverhans" for made in attacks)
        notes = [
            method,
            *dict.fromkeys(short),
            "Attacks ran through cleverhans, whose step stalls on confident networks." if unsound else "",
            changes_note(changes, "the paper's"),
        ]
        return Declaration(caption, draw, evaluations, notes=notes, scale="smoke" if smoke else "paper")


def _bind_method(trainer: Call, method: dict[str, Call | None], recipe_changed: bool) -> Call:
    """Give a trainer the parts of the `method` that it names. It may not pass over one that was asked for."""
    taken = parameters_of(trainer["call"], named=True) or {}
    for part, asked in (("recipe", recipe_changed), ("adversary", method["adversary"])):
        if asked and part not in taken:
            raise UserError(f"{trainer['call']} has no parameter {part}, so it would ignore the {part} asked for")
    return trainer | {"with": {part: value for part, value in method.items() if part in taken} | trainer["with"]}


def in_effect(changes: dict[str, tuple[Any, Any]], evaluations: Iterable[Artifact]) -> dict[str, tuple[Any, Any]]:
    """The changes, less the training adversary's if every network behind the `evaluations` is natural."""
    networks = (each for made in evaluations for each in made.lineage() if each.stage == "train")
    natural = all(each.columns["adversary"] == "none" for each in networks)
    return {key: both for key, both in changes.items() if not (natural and key in _OF_THE_ADVERSARY)}


def still_the_papers(key: str, ours: Any, theirs: Any) -> bool:
    """Whether a changed setting only adds to the paper's experiment, so that its claims can be judged."""
    if isinstance(theirs, list):
        return set(ours) >= set(theirs)
    return key == "training.backend" or (key.endswith(("retrainings", "samples", "test_points")) and ours > theirs)


def _recipe(config: Config, optimizer: str) -> dict[str, Any]:
    chosen = config.training.model_dump(include={"epochs", "batch_size", "learning_rate"})
    return chosen | {"optimizer": optimizer, "schedule": "step" if optimizer == "sgd" else "constant"}


def _describe_call(architecture: Call) -> str:
    sizes = [f"{key}={value}" for key, value in flatten_settings(architecture["with"]) if key != "inputs"]
    return f"{architecture['call'].partition(':')[2]}({', '.join(sizes)})"
