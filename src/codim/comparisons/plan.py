"""A comparison's settings and files. It asks for them as the paper's figures do, so equal settings share networks."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product
from pkgutil import resolve_name
from typing import Any

from codim.config import Config
from codim.config.comparison import MANIFOLDS, Comparison
from codim.errors import UserError
from codim.geometry.sampling_conditions import grid_side
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, Published, call, parameters_of
from codim.plan.stages import Declaration
from codim.plan.synthetic import Synthetic

DATA_KEYS = "manifold", "dimension", "codim", "samples", "noise", "classes"
_MOST_SETTINGS, _MOST_VALUES, _MOST_WEIGHTS = 200, 2**29, 10**8
_NEEDS = {
    "hidden_units": "a hidden layer",
    "activation": "a hidden layer",
    "eps": "a training adversary, such as adversary: pgd",
}


@dataclass(frozen=True)
class Setting:
    """The settings of one curve. A key is None where it has no meaning, as `eps` has none in natural training."""

    manifold: str
    dimension: int
    codim: int
    samples: int | None  # None for Planes' grid, and where a user's function decides
    noise: float
    classes: int
    hidden_layers: int
    hidden_units: int | None
    activation: str | None
    optimizer: str
    learning_rate: float
    weight_decay: float
    epochs: int
    adversary: str
    eps: float | None
    norm: str
    reach: float | None  # without the noise; unknown for a user's manifold

    @property
    def features(self) -> int:
        return self.dimension + self.codim

    @property
    def has_solver(self) -> bool:
        return self.hidden_layers == 0 or (self.hidden_layers, self.activation) == (1, "relu")


KEYS = tuple(field.name for field in fields(Setting) if field.name in Comparison.model_fields)


def settings_of(comparison: Comparison, config: Config) -> list[Setting]:
    values = [getattr(comparison, key) or [None] for key in KEYS]
    if (count := math.prod(map(len, values))) > _MOST_SETTINGS:
        raise UserError(f"its lists make {count} combinations, and one figure takes {_MOST_SETTINGS}: split it")
    asked = [dict(zip(KEYS, combination, strict=True)) for combination in product(*values)]
    settings = list(dict.fromkeys(_with_defaults(each, config) for each in asked))
    for key, needed in _NEEDS.items():
        if getattr(comparison, key) != getattr(Comparison(), key) and not any(getattr(each, key) for each in settings):
            raise UserError(f"{key} has no effect without {needed}")
    for setting in settings:
        _check_size(setting, config)
        if setting.manifold not in MANIFOLDS:
            _check_own(setting.manifold, comparison)
    return settings


def manifold_of(manifold: str, dimension: int, codim: int, classes: int) -> Call:
    """The call that builds one of our manifolds. Neighbouring classes are 2 apart on all of them."""
    if manifold == "tori":
        return call("codim:Tori", codim=codim, classes=classes)
    if manifold in ("circles", "spheres"):
        radii = [1.0 + 2 * label for label in range(classes)]
        return call("codim:Spheres", dimension=dimension, codim=codim, radii=radii)
    kind = "codim:Planes" if manifold == "planes" else "codim:SwissRolls"
    return call(kind, codim=codim, dimension=dimension, classes=classes)


def _with_defaults(asked: dict[str, Any], config: Config) -> Setting:
    manifold, training = asked["manifold"], config.training
    dimension = asked["dimension"] or MANIFOLDS.get(manifold)
    if dimension is None:
        raise UserError(f"give the dimension of {manifold}, since its points have dimension + codim coordinates")
    if manifold in ("circles", "tori") and dimension != MANIFOLDS[manifold]:
        others = "spheres, planes and swiss_rolls take any"
        raise UserError(f"{manifold} have dimension {MANIFOLDS[manifold]}, not {dimension}; {others}")
    reach = 1.0 if manifold in MANIFOLDS else None
    if reach and asked["norm"] == "inf":  # only this needs NumPy while planning
        shape = manifold_of(manifold, dimension, asked["codim"], asked["classes"])
        reach = resolve_name(shape["call"])(**shape["with"]).reach("inf")
    sampled = manifold != "planes" and (manifold in MANIFOLDS or "samples" in own_parameters(manifold))
    defaults = training.model_dump(include={"hidden_units", "learning_rate", "epochs"})
    defaults |= {"samples": config.circles.samples if sampled else None, "eps": training.eps * (reach or 1)}
    chosen: dict[str, Any] = asked | {key: value for key, value in defaults.items() if asked[key] is None}
    if not asked["hidden_layers"]:
        chosen.update(hidden_units=None, activation=None)
    if asked["adversary"] == "none":
        chosen["eps"] = None
    chosen.update(dimension=dimension, reach=reach)
    return Setting(**chosen)


def own_parameters(function: str) -> dict[str, Any]:
    return parameters_of(function, named=True) or {}


def _check_own(function: str, comparison: Comparison) -> None:
    """Refuse a setting that `function` cannot be told of: it would give the same data under several labels."""
    told = {"samples": comparison.samples, **{k: getattr(comparison, k)[1:] for k in ("dimension", "classes")}}
    for key, values in told.items():
        if values and key not in own_parameters(function):
            raise UserError(f"{function} has no parameter {key}, so {key} would have no effect on it")


def _check_size(setting: Setting, config: Config) -> None:
    grid = setting.manifold == "planes" and not setting.samples
    side = grid_side(setting.dimension, config.planes.cover)
    points = side**setting.dimension if grid else setting.samples or 0
    if grid and side < 2:
        raise UserError("planes.cover leaves the grid one point: lower it, or set samples")
    if points * setting.classes * setting.features > _MOST_VALUES:
        each = f"a grid of {side}^{setting.dimension}" if grid else f"{points:,}"
        remedy = "set samples, for random points in its place" if grid else "lower samples"
        raise UserError(f"{each} points a class, with {setting.features} coordinates, need over 2 GB: {remedy}")
    units = setting.hidden_units or 0
    if (weights := units * (setting.features + units * (setting.hidden_layers - 1) + setting.classes)) > _MOST_WEIGHTS:
        raise UserError(f"a network would have {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}")


_TEST_POINTS_UNDER_LINF = 200  # where an exact radius takes ten times as long, or more
_MOST_CURVES = 6


@dataclass(frozen=True)
class ComparisonFigure(Declaration):
    """A comparison's figure. Its settings join the table when it is drawn: in cached files they would stop sharing."""

    described: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the evaluation's name

    def publish(self, name: str, folder: str) -> Published:
        figure = super().publish(name, folder)
        added = {
            table: {key: value for key, value in self.described[made.name].items() if key not in made.columns}
            for table, made in figure.inputs.items()
        }
        columns = [*(key for made in figure.inputs.values() for key in made.columns), *KEYS]
        own: dict[str, Any] = {"added_columns": added, "setting_columns": list(dict.fromkeys(columns))}
        own["annotate"] = call("codim.comparisons.plot:with_intervals", keys=KEYS)
        return replace(figure, settings=figure.settings | own)


def declare(config: Config, taken: Iterable[str], others: Iterable[Published] = ()) -> dict[str, Declaration]:
    """The config's comparisons, none of which may have a name that is `taken`. They share the `others`' networks."""
    if not config.comparisons:
        return {}
    trained = {made.name for figure in others for made in figure.own_jobs if made.stage == "train"}
    declared, names = {}, {name.lower() for name in taken}  # some file systems ignore case
    for name, comparison in config.comparisons.items():
        try:
            if name.lower() in names:
                raise UserError(f"there is a figure named {name.lower()} already, so choose another name")
            declared[name] = declare_comparison(config, comparison, settings_of(comparison, config), trained=trained)
        except UserError as error:
            raise UserError(f"config key comparisons.{name}: {error}") from None
        names.add(name.lower())
    return declared


def declare_comparison(
    config: Config,
    comparison: Comparison,
    settings: Sequence[Setting],
    caption: str = "",
    trained: Collection[str] = (),
) -> Declaration:
    """A curve for each of the `settings`, and 1-NN's for each dataset among them. Other figures need the `trained`."""
    synthetic, retrainings = Synthetic(config), comparison.retrainings or config.retrainings
    evaluations: list[Artifact] = []
    described: dict[str, dict[str, Any]] = {}
    for setting in settings:
        data, columns = _dataset(synthetic, setting), asdict(setting)
        sample = comparison.test_points or (_TEST_POINTS_UNDER_LINF if setting.norm == "inf" else None)
        judged = setting.norm, comparison.budgets or (), sample
        curves = synthetic.exact if setting.has_solver else synthetic.worst_case
        batches = _networks(synthetic, data, setting, retrainings)
        whole = _networks(synthetic, data, setting, max(retrainings, config.retrainings))[len(batches) - 1]
        if whole.name in trained:  # it begins with the last batch's seeds
            batches[-1] = whole
        networks = [_below_seed(made, retrainings) for made in curves(batches, *judged)]
        neighbors = synthetic.exact_neighbors(data, *judged)
        described |= {made.name: columns for made in networks}
        described[neighbors.name] = {key: columns[key] for key in (*DATA_KEYS, "norm", "reach")}
        evaluations += [*networks, neighbors]
    varied = _varying_keys(comparison, settings)
    curve_keys = _curve_keys(varied, settings)
    panel_keys = [key for key in varied if key not in curve_keys]
    by = f", by {', '.join(varied)}" if varied else ""
    return ComparisonFigure(
        caption or f"The robust accuracy of networks and of 1-NN{by}.",
        call("codim.comparisons.plot:comparison_panels", curves=curve_keys, by=panel_keys),
        evaluations,
        notes=_notes(config, comparison, settings, varied),
        described=described,
    )


def _dataset(synthetic: Synthetic, setting: Setting) -> Artifact:
    name, dimension, codim, samples, noise, classes = (getattr(setting, key) for key in DATA_KEYS)
    columns = {"dataset": name, "codim": codim, "classes": classes}
    if (noise, classes) == (0, 2) and name == "circles":
        return synthetic.circles(codim, samples)
    if (noise, classes, samples) == (0, 2, None) and name == "planes":
        return synthetic.planes(codim, dimension=dimension)
    points, makes = samples or synthetic.config.circles.samples, "codim.comparisons.datasets"
    if name not in MANIFOLDS:
        offered = {"dimension": dimension, "codim": codim, "samples": samples, "classes": classes, "seed": 0}
        function = call(name, **{key: value for key, value in offered.items() if key in own_parameters(name)})
        shape = {"features": setting.features, "classes": classes}
        make = call(f"{makes}:own_manifold", function=function, name=name, noise=noise, **shape)
    elif samples:
        manifold = manifold_of(name, dimension, codim, classes)
        make = call(f"{makes}:sample", manifold=manifold, samples=samples, noise=noise)
    else:
        cover = synthetic.config.planes.cover
        make = call(f"{makes}:grid", planes=manifold_of(name, dimension, codim, classes), cover=cover, noise=noise)
        points = (grid_side(dimension, cover) - 1) ** dimension
        columns |= {"cover": cover, "n_train": classes * grid_side(dimension, cover) ** dimension}
    label = f"{name.rpartition(':')[2][:50]}-codim{codim}" + (f"-noise{noise:g}" if noise else "")
    data = stages.dataset(label, make, (classes * points, setting.features), **columns)
    mb = data.cost.mb + 30 * classes * points * setting.features // 10**6  # both sets, and their copies
    return replace(data, hints=data.hints | {"noisy": noise > 0}, cost=replace(data.cost, mb=mb))


def _networks(synthetic: Synthetic, data: Artifact, setting: Setting, retrainings: int) -> list[Artifact]:
    """Declare a setting's networks. What equals the paper's is said as its figures say it, so the digests agree."""
    training, usual = synthetic.config.training, synthetic.architecture(data)
    sizes = usual["with"] | {"hidden_units": setting.hidden_units or 0}
    if (setting.hidden_layers, setting.activation) == (1, "relu"):
        architecture = call(usual["call"], **sizes)
    else:
        layers = {"hidden_layers": setting.hidden_layers, "activation": setting.activation or "relu"}
        architecture = call("codim:dense_network", **sizes, **layers)
    against: dict[str, Any] = {"norm": "inf"} if setting.norm == "inf" else {}
    if setting.eps:  # the steps keep their share of the budget
        against |= {"eps": setting.eps, "step_size": training.step_size * (setting.eps / training.eps)}
    recipe: dict[str, Any] = {"learning_rate": setting.learning_rate, "epochs": setting.epochs}
    if setting.weight_decay:
        recipe["weight_decay"] = setting.weight_decay
    chosen: dict[str, Any] = {"retrainings": retrainings, "architecture": architecture, "against": against}
    return synthetic.networks(data, setting.optimizer, setting.adversary, **recipe, **chosen)


def _below_seed(evaluation: Artifact, end: int) -> Artifact:
    stored = evaluation.settings["seeds"]
    seeds = [seed for seed in stored if seed < end]
    cost = replace(evaluation.cost, seconds=evaluation.cost.seconds * len(seeds) / len(stored))
    return replace(evaluation, settings=evaluation.settings | {"seeds": seeds}, cost=cost)


def _values(settings: Sequence[Setting], key: str) -> list[Any]:
    return [value for value in dict.fromkeys(getattr(setting, key) for setting in settings) if value is not None]


def _varying_keys(comparison: Comparison, settings: Sequence[Setting]) -> list[str]:
    """The keys that tell the settings apart, without those whose defaults only follow the manifold or the norm."""
    following = [key for key in ("dimension", "samples", "eps") if getattr(comparison, key) is None]
    return [key for key in KEYS if key not in following and len(_values(settings, key)) > 1]


def _curve_keys(varied: Sequence[str], settings: Sequence[Setting]) -> list[str]:
    """The keys that vary within a panel: one of the data's, or else as many of the network's as stay legible."""
    keys = [key for key in varied if key not in ("manifold", "norm")]
    if of_data := [key for key in keys if key in DATA_KEYS]:
        return ["codim"] if "codim" in keys else of_data[-1:]
    while len(keys) > 1 and len({tuple(getattr(each, key) for key in keys) for each in settings}) > _MOST_CURVES:
        keys = keys[1:]
    return keys


def _notes(config: Config, comparison: Comparison, settings: Sequence[Setting], varied: Sequence[str]) -> list[str]:
    retrainings = comparison.retrainings or config.retrainings
    shared = {key: values for key in KEYS if key not in varied and (values := _values(settings, key))}
    shared["training.batch_size"] = [config.training.batch_size]
    if comparison.test_points:
        shared["test_points"] = [comparison.test_points]
    elif "inf" in comparison.norm:
        shared["test_points under L∞"] = [_TEST_POINTS_UNDER_LINF]
    if any(each.manifold == "planes" and not each.samples for each in settings):
        shared["planes.cover"] = [config.planes.cover]
    if _values(settings, "eps"):
        shared["training.steps"] = [config.training.steps]
    phrases = []
    for key, values in shared.items():
        texts = [f"{each:g}" if isinstance(each, float) else str(each) for each in values]
        phrases.append(f"{key} {' or '.join(texts)}")
    notes = [f"Settings: {', '.join(phrases)}."]
    if retrainings > 1:
        notes.append(f"Means of {retrainings} retrainings, with 95% intervals over them and the test points.")
    else:
        notes.append("One retraining, with 95% intervals over the test points. Another network may differ by more.")
    if not all(setting.has_solver for setting in settings):
        notes.append("Dashed curves have no solver, and may overestimate: a stronger attack may find a nearer error.")
    return notes
