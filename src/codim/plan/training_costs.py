"""What training a dense network on synthetic data costs, from rates measured on one core."""

from typing import Any, NamedTuple

from codim.plan.artifact import Artifact
from codim.plan.calls import Call, call
from codim.plan.costs import (
    PASSES_IN_ROW_SPACE,
    SLOWDOWN_THROUGH_CLEVERHANS,
    STACK_PASS,
    STACK_PASS_A_WEIGHT,
    UPDATE_A_WEIGHT,
    UPDATE_BY_AUTOGRAD,
    UPDATE_IN_CLOSED_FORM,
    Cost,
    dense_pass,
)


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
