"""The operators of an exported graph that are affine and treat each row of the batch alike and alone.

Every value that depends on the input must keep the batch as its first axis.
"""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor, fx

ROWS = 3  # of the traced batch

_RESHAPES = {"view", "unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_CASTS = {"to", "to_copy"}
KEEPING_VALUES = {*_RESHAPES, *_CASTS, "alias", "clone", "contiguous", "detach", "dropout", "feature_dropout"}
_ELEMENTWISE = {"add", "sub", "rsub", "mul", "div", "neg", "copy"}
_BATCH_NORM = "native_batch_norm_legit_no_training"
# The fewest axes at which an operator takes the first one for the batch.
_LAYERS = {"linear": 2, "matmul": 2, "mm": 2, "conv1d": 3, "conv2d": 4, "avg_pool1d": 2, "avg_pool2d": 3}
_LAYERS |= {"adaptive_avg_pool1d": 2, "adaptive_avg_pool2d": 3, "batch_norm": 2, _BATCH_NORM: 2}
_SUBTRACTED = {"sub": 1, "rsub": 0, "neg": 0, "batch_norm": 3, _BATCH_NORM: 3}  # which argument
_ALONG_AXES = {"select", "slice", "select_scatter", "slice_scatter", "sum", "mean", "cat"}


def name_of(node: fx.Node) -> str:
    """The operator's name without its overload, or "" if it is not one of torch's own."""
    if str(node.target) == "<built-in function getitem>":
        return "getitem"
    library, _, name = str(node.target).partition(".")
    return name.partition(".")[0].lstrip("_") if node.op == "call_function" and library == "aten" else ""


def may_mutate(node: fx.Node) -> bool:
    """Whether `node` might write to a tensor, which would make the graph's edges tell only part of the story."""
    if node.op != "call_function" or (name := name_of(node)) == "getitem":
        return False
    has_out = any(isinstance(value, fx.Node | list | tuple) for value in node.kwargs.values())
    return not name or name.endswith("_") or has_out or _is_training(_arguments(node))


def is_affine(node: fx.Node, varying: Container[fx.Node]) -> bool:
    """Whether `node` is such an operator, where the nodes in `varying` depend on the input and the others do not."""
    name, result = name_of(node), node.meta["val"]
    result = result[0] if name == _BATCH_NORM else result
    if not (isinstance(result, Tensor) and result.is_floating_point() and result.shape[:1] == (ROWS,)):
        return False
    if name == "getitem":
        return node.args[1:] == (0,)
    arguments = _arguments(node)
    moving = [key for key, value in arguments.items() if isinstance(value, fx.Node) and value in varying]
    if name in _ELEMENTWISE:
        # A constant must not reach the batch axis, and a varying operand must not be moved off it.
        for operand in node.all_input_nodes:
            shape = operand.meta["val"].shape
            spans_batch = len(shape) == result.ndim and shape[0] == ROWS
            if spans_batch != (operand in varying):
                return False
        if name == "div":
            return moving == ["input"] and arguments.get("rounding_mode") is None
        return name != "mul" or len(moving) == 1
    if name in _ALONG_AXES:
        axes = arguments.get("dim")
        axes, ndim = [axes] if isinstance(axes, int) else axes, node.all_input_nodes[0].meta["val"].ndim
        if not axes or any(source not in varying for source in node.all_input_nodes):
            return False
        # x[:, i] may first take a slice of the batch, which has to be one that covers a batch of any size.
        covers = not arguments.get("start") and (arguments.get("end") or 0) > 2**62 and arguments.get("step") == 1
        return covers or all(axis % ndim for axis in axes)
    if name == "addmm":
        bias = arguments["input"].meta["val"]
        return moving == ["mat1"] and (bias.ndim < 2 or len(bias) == 1)
    if moving != ["input"] or _is_training(arguments):
        return False
    source = arguments["input"].meta["val"]
    if name in _LAYERS:
        return source.ndim >= _LAYERS[name] and (name != "matmul" or arguments["other"].meta["val"].ndim <= 2)
    if name == "index_select":
        return arguments["dim"] % result.ndim != 0
    if name == "permute":
        return arguments["dims"][0] % result.ndim == 0
    if name == "transpose":
        return all(arguments[axis] % result.ndim for axis in ("dim0", "dim1"))
    # A cast to fewer bits than float32 rounds too coarsely, and a view as another type reads the bits anew.
    is_cast = name in _CASTS and result.dtype in (torch.float32, torch.float64)
    return name in KEEPING_VALUES and (is_cast or result.dtype == source.dtype)


def run_in_float64(node: fx.Node, values: Mapping[fx.Node, Any], absolute: bool = False) -> Any:
    """The value of an affine `node` from the float64 `values` of its sources, for a batch of any size.

    With `absolute`, the values are magnitudes, and the result is what it would be if no terms cancelled.
    """
    name = name_of(node)
    args: Any = list(fx.node.map_arg(node.args, values.__getitem__))
    if name in KEEPING_VALUES:
        return args[0].reshape(-1, *node.meta["val"].shape[1:])
    if name == "copy":  # it has no derivative
        return args[1].expand_as(args[0]).to(torch.float64)
    target: Any = node.target
    kwargs: Any = {key: fx.node.map_arg(value, values.__getitem__) for key, value in node.kwargs.items()}
    kwargs.pop("dtype", None)
    if absolute:
        kwargs |= {factor: abs(kwargs[factor]) for factor in ("alpha", "beta") if factor in kwargs}
        if name in _ELEMENTWISE:
            args = [each if isinstance(each, Tensor) else abs(each) for each in args]
        if name in _SUBTRACTED:
            args[_SUBTRACTED[name]] = -args[_SUBTRACTED[name]]
    return target(*args, **kwargs)


def terms_of(node: fx.Node) -> int:
    """An upper bound on the number of terms in each sum of an affine `node`."""
    if name_of(node) in ("conv1d", "conv2d"):
        return int(node.all_input_nodes[1].meta["val"].shape[1:].numel())
    if name_of(node) in ("addmm", "sum", "mean", *_LAYERS) and "batch_norm" not in name_of(node):
        return int(node.all_input_nodes[name_of(node) == "addmm"].meta["val"].shape[1:].numel())
    return 0


def _is_training(arguments: Mapping[str, Any]) -> bool:
    return any(arguments.get(flag) for flag in ("train", "training", "use_input_stats"))


def _arguments(node: fx.Node) -> dict[str, Any]:
    """The arguments by name, defaults included. The first is usually called "input"."""
    target: Any = node.target
    named = fx.operator_schemas.normalize_function(target, node.args, dict(node.kwargs), None, None, True)
    return named.kwargs if named else {}
