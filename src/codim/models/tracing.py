"""Prove from its operator graph that a model is affine, or affine but for one ReLU layer, and read its weights."""

import copy
import warnings
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.overrides import TorchFunctionMode

from codim.models.structure import Affine
from codim.runtime import ieee_switches

# The operators of an exported graph that are affine and treat each row of the batch alike and alone.
#
# Every value that depends on the input must keep the batch as its first axis.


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


_BLOCK, _MOST_WEIGHTS = 256, 2**27
_ROUNDINGS = 6  # in one operator besides its sum, of which batch norm has the most
_ESCAPES = {"__bool__", "__int__", "__float__", "__array__", "__dlpack__", "item", "tolist", "numpy", "data_ptr"}
_ESCAPES |= {"untyped_storage", "is_nonzero", "equal", "allclose"}
_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": partial(torch.softmax, dim=1),
    "log_softmax": partial(torch.log_softmax, dim=1),
    "sigmoid": torch.sigmoid,
}


def traced_layers(model: nn.Module, example: Tensor) -> list[Affine] | None:
    """Read `model` as one affine layer, or as two with a ReLU between them. Return None unless it provably is that.

    The model is in evaluation mode and takes `example` (n, ...). A final softmax or log-softmax is dropped, and so
    is a sigmoid on a single logit.
    """
    # Tracing runs the model's own code, which may draw random numbers, warn, or raise anything.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            with ieee_switches():
                return _read_layers(nn.Sequential(copy.deepcopy(model)), example.detach().clone())
        except Exception:
            return None


class _Watch(TorchFunctionMode):
    """Notes whether values pass to Python or through `Tensor.data`, where a trace can't follow them."""

    escaped = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.escaped |= getattr(func, "__self__", None) is torch.Tensor.data
        self.escaped |= getattr(func, "__name__", "") in _ESCAPES
        return func(*args, **kwargs or {})


def _read_layers(model: nn.Module, example: Tensor) -> list[Affine] | None:
    rows = example[torch.arange(ROWS) % len(example)]
    watch = _Watch()
    with watch:
        model(rows.clone())
    if watch.escaped:
        return None
    program = torch.export.export(model, (rows,), strict=False)
    if any(map(may_mutate, program.graph.nodes)):
        program = program.run_decompositions({})  # slow, and only rewrites in-place operators as pure ones
    graph = _Graph(program)
    if not graph.is_plain():
        return None
    layers = graph.layers()
    # A second batch size and points away from the data can expose what a trace of one batch can't.
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)).to(rows)
    batches = example, example[:1], torch.cat([rows + noise, rows + 10 * noise * rows.abs().max()])
    return layers if all(_agree(model, layers, graph, batch) for batch in batches) else None


class _Graph:
    """The operators that the output depends on: `constants` by value, and the `varying` ones in order."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        signature, nodes = program.graph_signature, list(program.graph.nodes)
        stored = {**program.state_dict, **program.constants}
        (self.output,) = (
            node
            for node, spec in zip(nodes[-1].args[0], signature.output_specs, strict=True)
            if spec.kind is not OutputKind.USER_INPUT_MUTATION  # a changed buffer makes a second output, and raises
        )
        self.constants: dict[fx.Node, Any] = {}
        for node, spec in zip(nodes, signature.input_specs, strict=False):
            if spec.kind is InputKind.USER_INPUT:
                self.input = node
            else:
                self.constants[node] = stored[spec.target].detach()
        needed = {self.output}
        for node in reversed(nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        self.varying: list[fx.Node] = []
        for node in (node for node in nodes if node in needed and node.op != "placeholder"):
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            if name_of(node) == "type_as" and node.args[0] in self.constants:
                self.constants[node] = self.constants[node.args[0]].to(node.meta["val"].dtype)
            elif is_random or any(source not in self.constants for source in node.all_input_nodes):
                self.varying.append(node)
            else:
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.constants.__getitem__)
                self.constants[node] = node.target(*args, **kwargs)
        self.relus = [node for node in self.varying if name_of(node) == "relu"]
        self.link = self._final_link()

    def _final_link(self) -> fx.Node | None:
        """A last operator that keeps the predicted class."""
        node: Any = self.output
        while name_of(node) in KEEPING_VALUES:
            node = node.args[0]
        if name_of(node) not in _LINKS:
            return None
        shape = node.meta["val"].shape
        outputs = shape[1:].numel()
        fits = outputs == 1 if name_of(node) == "sigmoid" else 1 < outputs == shape[node.args[1]]
        return node if fits and (outputs == 1 or node.args[1] % len(shape)) else None

    def is_plain(self) -> bool:
        depths = {self.input: 0}  # how many ReLUs lie before each value
        for node in self.varying:
            before = {depths[source] for source in node.all_input_nodes if source in depths}
            if len(before) != 1 or not (node in self.relus or node is self.link or is_affine(node, depths)):
                return False
            depths[node] = before.pop() + (node in self.relus)
        return len(self.relus) <= 1 and self.output in depths and self.output.meta["val"].ndim <= 2

    def layers(self) -> list[Affine]:
        spans = [(self.input, self.output)]
        if self.relus:
            (relu,) = self.relus
            spans = [(self.input, relu.all_input_nodes[0]), (relu, self.output)]
        *first, last = (self._layer(*span) for span in spans)
        return [*first, last.before_softmax() if self.link else last]

    def _layer(self, start: fx.Node, end: fx.Node) -> Affine:
        """The operators between two nodes, as one layer that rounds as coarsely as any value in the graph."""
        reached, operators = {start}, []
        for node in self.varying:
            if end not in reached and reached.intersection(node.all_input_nodes):
                reached.add(node)
                operators.append(node)
        values = (node.meta["val"] for node in (self.input, *self.varying))
        dtype = max((each.dtype for each in values if isinstance(each, Tensor)), key=lambda each: torch.finfo(each).eps)
        weights, sizes = (self._weights(start, operators, end, absolute) for absolute in (False, True))
        rounding = [node for node in operators if name_of(node) not in KEEPING_VALUES]
        return Affine.of(*weights, dtype, sizes, _ROUNDINGS * len(rounding) + 2, 1 + sum(map(terms_of, rounding)))

    def _weights(
        self, start: fx.Node, operators: list[fx.Node], end: fx.Node, absolute: bool
    ) -> tuple[NDArray, NDArray]:
        """The weight and the bias, or their sizes. Each row of a batch of zeros yields the gradient of one output."""
        shape, outputs = start.meta["val"].shape[1:], end.meta["val"].shape[1:].numel()
        if outputs * shape.numel() > _MOST_WEIGHTS:
            raise MemoryError("too many weights for a dense layer")
        weight = torch.empty(outputs, shape.numel(), dtype=torch.float64)
        constants = {node: _in_float64(value, absolute) for node, value in self.constants.items()}
        for first in range(0, outputs, _BLOCK):
            zeros = weight.new_zeros(min(_BLOCK, outputs - first), *shape).requires_grad_()
            values = {**constants, start: zeros}
            for node in operators:
                is_link = node is self.link
                values[node] = values[node.all_input_nodes[0]] if is_link else run_in_float64(node, values, absolute)
            result = values[end].reshape(len(zeros), outputs)
            (gradients,) = torch.autograd.grad(result.diagonal(first).sum(), zeros)
            weight[first : first + _BLOCK] = gradients.reshape(len(zeros), -1)
        return weight.numpy(), result[0].detach().numpy().copy()


def _in_float64(value: Any, absolute: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.to("cpu", torch.float64) if value.is_floating_point() else value.cpu()
    return value.abs() if absolute and value.is_signed() else value


@torch.no_grad()
def _agree(model: nn.Module, layers: list[Affine], graph: _Graph, batch: Tensor) -> bool:
    """Whether the two differ by no more than the model's rounding could explain."""
    logits, output = batch.to("cpu", torch.float64).reshape(len(batch), -1).numpy(), model(batch.clone())
    sizes = np.abs(logits)
    for depth, layer in enumerate(layers):
        logits, sizes = layer(logits.clip(0) if depth else logits), layer.sizes(sizes)
    ours = _LINKS[name_of(graph.link)](torch.from_numpy(logits)).numpy() if graph.link else logits
    errors = np.abs(output.to("cpu", torch.float64).reshape(ours.shape).numpy() - ours)
    allowed = (2 * layers[0].unit) ** (2 / 3) * sizes.max(1, keepdims=True)
    return bool((errors <= allowed).all() and np.isfinite(sizes).all())
