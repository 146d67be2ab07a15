"""The combinations that a comparison asks for, with their defaults filled in, or the reason why one is impossible."""

import math
from dataclasses import dataclass, fields
from itertools import product
from pkgutil import resolve_name
from typing import Any

from codim.config import Config
from codim.config.comparison import MANIFOLDS, Comparison
from codim.errors import UserError
from codim.geometry.sampling_conditions import grid_side
from codim.plan.artifact import Call, call
from codim.plan.calls import parameters_of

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
