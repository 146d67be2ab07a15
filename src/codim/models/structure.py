"""Say for sure what a classifier is made of, with its weights. Engines and solvers both ask here."""

import math
from collections.abc import Sized
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from codim.points import as_array

_FLOAT32_ROUNDING = 2.0**-24  # 16-bit layers keep their sums in float32


class Affine(NamedTuple):
    """The map x ↦ weight·x + bias, in float64. A bias is (outputs,), or (n, outputs) if each point has its own.

    An output's *size* is weight_sizes·|x| + bias_sizes. That is what it would be if none of its terms cancelled, in any
    of the operators that the layer stands for. Rounding each term once changes the output by up to `unit` times its
    size. All roundings together change it by at most `worst` times its size, in whatever order the terms are summed.
    """

    weight: NDArray
    bias: NDArray
    weight_sizes: NDArray
    bias_sizes: NDArray
    unit: float
    worst: float

    @classmethod
    def of(
        cls,
        weight: NDArray,
        bias: NDArray,
        dtype: torch.dtype,
        sizes: tuple[NDArray, NDArray] | None = None,
        roundings: int = 3,
        terms: int | None = None,
    ) -> Affine:
        """Make a layer whose values pass through so many `roundings` to `dtype`, and sums of so many `terms` in all.

        The defaults are those of one dense layer, which rounds its input, its products and its output.
        """
        weight, bias, floats = np.ascontiguousarray(weight, float), bias.astype(float), torch.finfo(dtype)
        weight_sizes, bias_sizes = sizes or (np.abs(weight), np.abs(bias))
        unit = floats.eps / 2
        worst = math.expm1(roundings * unit + (terms or weight.shape[1]) * min(unit, _FLOAT32_ROUNDING))
        underflow = floats.tiny / floats.eps
        return cls(weight, bias, weight_sizes, bias_sizes + underflow, unit, worst)

    @classmethod
    def of_linear(cls, layer: nn.Linear) -> Affine:
        bias = np.zeros(layer.weight.shape[0]) if layer.bias is None else as_array(layer.bias)
        return cls.of(as_array(layer.weight), bias, layer.weight.dtype)

    def __call__(self, x: NDArray) -> NDArray:
        return x @ self.weight.T + self.bias

    def sizes(self, magnitudes: NDArray) -> NDArray:
        return magnitudes @ self.weight_sizes.T + self.bias_sizes

    def for_points(self, chosen: NDArray | slice) -> Affine:
        bias, bias_sizes = (each[chosen] if each.ndim == 2 else each for each in (self.bias, self.bias_sizes))
        return self._replace(bias=bias, bias_sizes=bias_sizes)

    def with_rounded_inputs(self) -> Affine:
        """Allow for inputs that stand for other numbers, up to a step of float32 away."""
        return self._replace(unit=max(self.unit, _FLOAT32_ROUNDING), worst=self.worst + 4 * _FLOAT32_ROUNDING)

    def before_softmax(self) -> Affine:
        """Allow for the rounding of a softmax or a sigmoid, which ties logits that are up to two `unit`s apart."""
        return self._replace(bias_sizes=self.bias_sizes + 1)

    def with_two_logits(self) -> Affine:
        """Make a layer with one logit z give (0, z)."""
        if len(self.weight) > 1:
            return self
        weight, weight_sizes = (np.concatenate([0 * each, each]) for each in (self.weight, self.weight_sizes))
        bias, bias_sizes = (np.concatenate([0 * each, each], -1) for each in (self.bias, self.bias_sizes))
        return Affine(weight, bias, weight_sizes, bias_sizes, self.unit, self.worst)


_PLAIN = {nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.Flatten, nn.Identity}
_PLAIN |= {nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Sigmoid, nn.Tanh}
_ORDINARY, _PRECISIONS = (nn.Parameter, Tensor), (torch.float32, torch.float64)
_WITH_A_MODE = {nn.Dropout, nn.BatchNorm1d, nn.BatchNorm2d}
_HOOKS = [name for name, value in vars(nn.Module()).items() if "hook" in name and isinstance(value, dict)]


class DenseLayer(NamedTuple):
    linear: nn.Linear
    activation: type[nn.Module] | None  # ReLU or Tanh


class ShallowWeights(NamedTuple):
    """The weights in logits = w2·relu(w1·x + b1) + b2."""

    w1: NDArray  # (hidden, d)
    b1: NDArray  # (hidden,)
    w2: NDArray  # (outputs, hidden)
    b2: NDArray  # (outputs,)


@dataclass(frozen=True)
class Structure:
    """What a classifier is made of. The engines read its torch layers, and the solvers its weights.

    In evaluation mode, a network applies the layers in `front`, flattens the result, and applies those in `dense`.
    A `linear` model is one dense layer, and a `shallow` one has one hidden ReLU layer. Neither has a front.
    A `plain` one's layers show that it gives logits, the same for a row in any batch, and changes nothing.
    A module whose list of layers does not tell is `untraced`, until a solver asks for its weights.
    """

    kind: Literal["linear", "shallow", "layers", "trees", "nearest_neighbor", "untraced", "opaque"]
    front: list[nn.Module] = field(default_factory=list)
    dense: list[DenseLayer] = field(default_factory=list)
    plain: bool = False
    modeless: bool = False  # it is plain, and computes the same in training mode
    affine: list[Affine] = field(default_factory=list)  # the weights of a linear or shallow model
    parts: Any = None  # an estimator's `EstimatorParts`, or the `NearestNeighbor`
    held: NDArray[np.bool_] | None = None  # the features (d,) that must stay fixed for the rest to hold
    reason: str = "codim does not know what it computes"  # why no solver takes it

    @cached_property
    def arrays(self) -> list[tuple[NDArray, NDArray]] | None:
        """Each dense layer's weight and bias, sharing their memory, if NumPy can hold them all."""
        pairs = [pair for layer in self.dense if (pair := weights_of(layer.linear))]
        return pairs if pairs and len(pairs) == len(self.dense) else None

    @property
    def shallow(self) -> ShallowWeights | None:
        return ShallowWeights(*self.arrays[0], *self.arrays[1]) if self.kind == "shallow" and self.arrays else None


def structure_of(model: Any, shape: tuple[int, ...]) -> Structure:
    """What `model` does to points of this `shape`."""
    if not isinstance(model, nn.Module):
        return Structure("nearest_neighbor", parts=model) if is_nearest_neighbor(model) else Structure("opaque")
    layers, front = _plain_layers(model), []
    pending = [layer for layer in layers if type(layer) not in (nn.Identity, nn.Dropout)]
    plain = bool(pending) and type(pending[-1]) is nn.Linear and all(map(_is_plain, pending))
    known = plain, plain and _WITH_A_MODE.isdisjoint(map(type, layers))
    dense: list[DenseLayer] = []
    flattens = [type(each) is nn.Flatten and (each.start_dim, each.end_dim) == (1, -1) for each in pending]
    if any(flattens):
        front, pending = pending[: flattens.index(True)], pending[flattens.index(True) + 1 :]
        shape = (math.prod(shape),)
    while pending:
        linear = pending.pop(0)
        if type(linear) is not nn.Linear or (
            (sizes := tuple(linear.weight.shape))[1:] != shape and (dense or not front)
        ):
            return Structure("untraced", [], [], *known)
        activation = type(pending.pop(0)) if pending and type(pending[0]) in (nn.ReLU, nn.Tanh) else None
        dense.append(DenseLayer(linear, activation))
        shape = sizes[:1]
    activations = [layer.activation for layer in dense]
    if activations[-1:] != [None]:
        return Structure("untraced", [], [], *known)
    if not front and activations in ([None], [nn.ReLU, None]):
        return Structure("linear" if len(dense) == 1 else "shallow", front, dense, *known)
    return Structure("layers", front, dense, *known)


def is_nearest_neighbor(model: Any) -> bool:
    """Whether a model is codim's 1-NN, and no subclass. It goes by name, so training need not import the search."""
    is_ours = (type(model).__module__, type(model).__name__) == ("codim.models.nearest_neighbor", "NearestNeighbor")
    return is_ours and "predict" not in vars(model)


def is_own(model: nn.Module) -> bool:
    """Whether a model is made only of the layers of codim's own networks, with no code of a user's."""
    layers = list(model.modules())
    known = all(type(each) is nn.Sequential or _is_plain(each) or _is_from(each, "codim.papers.") for each in layers)
    return known and not (_has_global_hooks() or any(map(is_altered, layers)))


def weights_of(layer: nn.Module) -> tuple[NDArray, NDArray] | None:
    """The weight and bias as arrays that share their memory, or None unless they fit each other and NumPy."""
    weight, bias = _as_array(layer.weight), layer.bias
    if weight is None or weight.ndim < 2:
        return None
    offsets = np.zeros(len(weight), weight.dtype) if bias is None else _as_array(bias)
    if offsets is None or (offsets.shape, offsets.dtype) != (weight.shape[:1], weight.dtype):
        return None
    return weight, offsets


def with_two_logits[Array: (Tensor, np.ndarray)](weights: Array) -> Array:
    """Add a row of zeros to the weight or bias of a last layer with one logit z, so that it gives (0, z)."""
    if len(weights) > 1:
        return weights
    return torch.cat([0 * weights, weights]) if isinstance(weights, Tensor) else np.concatenate([0 * weights, weights])


def has_other_hooks(probe: RemovableHandle) -> bool:
    """Whether the new hook `probe`, which is removed, had others beside it. Torch lists none, but a handle knows."""
    with probe:
        return len(probe.hooks_dict_ref() or ()) > 1


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) in _PLAIN:
        return True
    if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d):  # without a momentum, it reads a count back from the GPU
        return bool(layer.track_running_stats and layer.momentum is not None)
    return _is_from(layer, "codim.models.convnet")


def _is_from(layer: nn.Module, module: str) -> bool:
    return type(layer).__module__.startswith(module)


def _has_global_hooks() -> bool:
    return any(_global_hooks())


@cache
def _global_hooks() -> list[Sized]:
    """Find torch's global hooks. It lists none, but the handle of a new one knows where they are kept."""
    handles = [
        register(lambda *_: None) for register in (register_module_forward_hook, register_module_forward_pre_hook)
    ]
    for handle in handles:
        handle.remove()
    return [hooks for handle in handles if (hooks := handle.hooks_dict_ref()) is not None]


def _plain_layers(model: nn.Module) -> list[nn.Module]:
    """The layers in order; none if the model has a forward method or hooks of its own."""
    calling = "__call__", "forward", "__iter__", "train", "eval"
    sequential = type(model) is nn.Sequential or (
        isinstance(model, nn.Sequential) and all(getattr(type(model), n) is getattr(nn.Sequential, n) for n in calling)
    )
    layers = list(model) if sequential and isinstance(model, nn.Sequential) else [model]
    if _has_global_hooks():
        return []
    return [] if None in layers or any(map(is_altered, (model, *layers))) else layers


def is_altered(layer: nn.Module) -> bool:
    """Whether this very object has hooks, or another `forward` than its class."""
    own = vars(layer)
    return "forward" in own or any(map(own.get, _HOOKS))


def _as_array(values: Any) -> NDArray | None:
    if type(values) not in _ORDINARY or values.layout is not torch.strided:
        return None
    return values.numpy(force=True) if values.is_cpu and values.dtype in _PRECISIONS else None
