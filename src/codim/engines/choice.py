"""Choose the engine of a gradient attack, for evaluation and for training alike."""

from functools import partial
from typing import Any

from torch import Tensor

from codim.engines.ascent import Ascent, AscentResult, Engine
from codim.engines.stack import stack_of
from codim.models.classifier import Network
from codim.models.outputs import check_labels


def fast_engine(
    network: Network, x: Tensor, ascent: Ascent, budgets: int = 1, y: Tensor | None = None
) -> Engine | None:
    """The quickest engine for this many `budgets` at points like `x`, or None where only autograd applies.

    With the labels `y`, it checks them and the network's outputs. Without, it is training's, and follows the weights.
    """
    structure, threat = network.structure(x), ascent.threat
    if not threat.uniform or (stack := stack_of(structure, x)) is None:
        return None
    if structure.arrays and structure.arrays[0][0].itemsize != x.element_size():  # a walk in float64, on large features
        return None
    if y is not None:
        check_labels(y, stack.classes)
    plain_l2 = threat.norm == 2 and threat.bounds is None and ascent.rule != "sign"
    if plain_l2 and ascent.steps * budgets > 1 and (weights := structure.shallow):
        from codim.engines.row_space import ascend_row_space, pays_off

        if pays_off(weights, ascent.steps, len(x) * budgets):
            if y is not None:
                stack.predict(x[:1])  # refuses weights that are not finite
            return partial(ascend_row_space, weights)
    from codim.engines.stack_ascent import ascend_stack

    def following(*arguments: Any) -> AscentResult:
        return ascend_stack(stack_of(structure, x) or stack, *arguments, checked=False)  # a stack copies some weights

    return following if y is None else partial(ascend_stack, stack)
