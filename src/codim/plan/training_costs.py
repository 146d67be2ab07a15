"""What training a dense network on synthetic data costs, from rates measured on one core."""

from typing import Any

from codim.plan.artifact import Artifact
from codim.plan.calls import Call
from codim.plan.costs import SLOWDOWN_THROUGH_CLEVERHANS, Cost, dense_pass

# Core-seconds for one point: a fixed part, and a part for each weight.
_UPDATE_IN_CLOSED_FORM, _UPDATE_BY_AUTOGRAD, _UPDATE_A_WEIGHT = 0.6e-6, 2.2e-6, 5.5e-11
_STACK_PASS, _STACK_PASS_A_WEIGHT = 0.15e-6, 4.5e-11
_PASSES_IN_ROW_SPACE = 1.5  # a whole attack


def training_cost(
    data: Artifact, network: Call, recipe: dict[str, Any], adversary: dict[str, Any] | None, device: str
) -> Cost:
    """Of one retraining. An architecture of the user's counts as two hidden layers, unless its keywords say more."""
    (tested, inputs), sizes = data.hints["test_shape"], network["with"]
    ours = network["call"].startswith("codim.")
    layers, units = _count(sizes, "hidden_layers", 1 if ours else 2), _count(sizes, "hidden_units", 100)
    weights = inputs * units + (layers - 1) * units**2 if layers else inputs
    activation = sizes.get("activation", "relu") if ours else None
    shallow, closed = (layers, activation) == (1, "relu"), activation in ("relu", "tanh")
    # Natural training in closed form passes over the weights of coordinates that are always 0.
    sparse = closed and layers and not (adversary or recipe.get("weight_decay") or data.hints.get("noisy"))
    trained = weights - units * ((data.columns["codim"] or 0) - 1) if sparse else weights
    seconds = (_UPDATE_IN_CLOSED_FORM * max(1, layers) if closed else _UPDATE_BY_AUTOGRAD) + _UPDATE_A_WEIGHT * trained
    if adversary:
        passes = 2 * adversary["steps"]
        if adversary["backend"] == "cleverhans":
            seconds += passes * SLOWDOWN_THROUGH_CLEVERHANS * dense_pass(weights)
        elif shallow and adversary["rule"] != "sign" and str(adversary.get("norm", 2)) == "2":
            seconds += _PASSES_IN_ROW_SPACE * dense_pass(weights)
        elif closed:
            seconds += passes * (_STACK_PASS + _STACK_PASS_A_WEIGHT * weights)
        else:
            seconds += passes * dense_pass(weights)
    points = data.columns.get("n_train", tested) * recipe["epochs"]
    mb = Cost.mb + 20 * weights // 10**6  # the weights, their gradient, Adam's moments and a copy
    return Cost(mb=mb, seconds=points * seconds, device=device, seconds_a_pass=dense_pass(weights))


def _count(sizes: dict[str, Any], key: str, usual: int) -> int:
    return sizes[key] if isinstance(sizes.get(key), int) else usual
