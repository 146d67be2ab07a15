"""Settings of a comparison, which is an experiment declared in the config, and of the one that codim ships."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from codim.config.fields import Budgets, Section

# Each manifold's usual dimension. Its name in the singular will do too.
MANIFOLDS = {"circles": 1, "spheres": 2, "planes": 2, "tori": 2, "swiss_rolls": 2}
_SINGULARS = {name.removesuffix("s"): name for name in MANIFOLDS} | {"torus": "tori"}


def _manifold(name: str) -> str:
    if re.fullmatch(r"\w+(\.\w+)*:\w+", name, re.ASCII):
        return name
    spelled = re.sub("[ -]", "_", name.lower())
    if (known := _SINGULARS.get(spelled, spelled)) not in MANIFOLDS:
        raise ValueError(f"it must be one of {', '.join(MANIFOLDS)}, or your own as module:function")
    return known


def _as_list(given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if any(isinstance(value, bool) for value in values):  # which would pass for 1 and 0
        raise ValueError("it is no switch, and YAML reads yes, no, on and off as true and false")
    return values


def _single(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("it cannot be varied, so give one number")
    return value


def _attackable(budgets: list[float]) -> list[float]:
    if not budgets[-1]:
        raise ValueError("it needs a value above 0")
    return budgets


def _figure_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", name, re.ASCII):
        raise ValueError(
            "a name becomes a file's, so it has up to 100 letters, digits, _ and -, and starts with a letter or digit"
        )
    return name


type Varied[Value] = Annotated[
    list[Value],
    Field(min_length=1),
    BeforeValidator(_as_list),
    AfterValidator(lambda given: list(dict.fromkeys(given))),
]
Count = Annotated[PositiveInt, BeforeValidator(_single)]
Depth = Annotated[int, Field(ge=0, le=100)]
Activation = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh"]
Adversary = Literal["none", "cleverhans", "pgd", "sign"]


class Comparison(Section):
    """A comparison's keys, as in docs/comparisons.md. None stands for a default that other settings decide."""

    manifold: Varied[Annotated[str, AfterValidator(_manifold)]] = ["circles"]
    dimension: Varied[Annotated[int, Field(ge=1, le=20_000)]] | None = None
    codim: Varied[Annotated[int, Field(ge=1, le=20_000)]] = [1]
    samples: Varied[PositiveInt] | None = None
    noise: Varied[Annotated[float, Field(ge=0, le=1e6)]] = [0.0]
    classes: Varied[Annotated[int, Field(ge=2, le=1000)]] = [2]
    hidden_layers: Varied[Depth] = [1]
    hidden_units: Varied[PositiveInt] | None = None
    activation: Varied[Activation] = ["relu"]
    optimizer: Varied[Literal["adam", "sgd"]] = ["adam"]
    learning_rate: Varied[PositiveFloat] | None = None
    weight_decay: Varied[NonNegativeFloat] = [0.0]
    epochs: Varied[PositiveInt] | None = None
    adversary: Varied[Annotated[Adversary, BeforeValidator(lambda rule: "none" if rule is None else rule)]] = ["none"]
    eps: Varied[PositiveFloat] | None = None
    norm: Varied[Annotated[Literal["2", "inf"], BeforeValidator(str)]] = ["2"]
    budgets: Annotated[Budgets, BeforeValidator(_as_list), AfterValidator(_attackable)] | None = None
    retrainings: Count | None = None
    test_points: Count | None = None


Comparisons = Annotated[
    dict[Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_figure_name)], Comparison],
    BeforeValidator(lambda given: {} if given is None else given),
]


class Architectures(Section):
    hidden_layers: Varied[Depth] = [2]
    """The numbers of hidden layers that `figures/architectures.pdf` compares with the paper's network. Each change in
    this section is made alone."""
    hidden_units: Varied[PositiveInt] = [25, 200]
    """The widths that it compares with the paper's."""
    activation: Varied[Activation] = ["tanh"]
    """The activations that it compares with the paper's ReLU."""
    test_points: PositiveInt = 400
    """The number of test points on which each of those networks is judged, at the least and the greatest
    codimension."""
