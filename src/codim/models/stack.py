"""A plain network's forward and backward passes on arrays, without autograd's overhead (docs/library.md)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.geometry.blocks import for_each_block, thread_count
from codim.models.convnet import GreyConv2d
from codim.models.sequence import is_flatten, plain_layers, weights_of, with_two_logits

if TYPE_CHECKING:
    from codim.models.convolution import PooledConvolution

_CACHED_VALUES = 2**16
_FEWEST_ROWS = 256  # BLAS repacks the weights for each block
_WORTH_THREADS = 5e7  # multiply-adds


class Layer(Protocol):
    def forward(self, x: NDArray) -> tuple[NDArray, Any]:
        """The output, and a memo for the way back."""

    def backward(self, gradient: NDArray, memo: Any, *, inputs: bool = True, weights: bool = False) -> list[NDArray]:
        """Those asked for of the gradients in the input, and in the weight and bias, each laid out like its array."""


@dataclass(frozen=True)
class Stack:
    layers: list[Layer]
    classes: int
    widest: int  # values of one point in any layer
    multiply_adds: int  # of one point's forward pass

    def forward(self, x: NDArray) -> tuple[NDArray, list[Any]]:
        memos = []
        for layer in self.layers:
            x, memo = layer.forward(x)
            memos.append(memo)
        return x, memos

    def backward(self, gradient: NDArray, memos: list[Any]) -> NDArray:
        for layer, memo in zip(self.layers[::-1], memos[::-1], strict=True):
            (gradient,) = layer.backward(gradient, memo)
        return gradient

    def weight_gradients(self, gradient: NDArray, memos: list[Any]) -> list[NDArray]:
        """Each layer's weight's and bias's, in the model's order."""
        found: list[NDArray] = []
        first = next(index for index, layer in enumerate(self.layers) if not isinstance(layer, _Rearrange))
        for index in range(len(self.layers) - 1, first - 1, -1):
            found[:0] = self.layers[index].backward(gradient, memos[index], inputs=index > first, weights=True)
            if index > first:
                gradient = found.pop(0)
        return found

    def in_blocks(self, work: Callable[[slice], None], count: int, passes: int = 1) -> None:
        """Call `work` on even blocks of rows that fit in the cache, side by side if it is long enough to pay."""
        if not count:
            return
        threads = thread_count() if count * passes * self.multiply_adds > _WORTH_THREADS else 1
        rounds = math.ceil(count / (threads * max(_FEWEST_ROWS, _CACHED_VALUES // self.widest)))
        for_each_block(work, count, math.ceil(count / (rounds * threads)))


def stack_of(model: nn.Module, x: Tensor) -> Stack | None:
    """The model in evaluation mode on points like `x`, if it is made of the layers here and runs on the CPU."""
    pending, shape = plain_layers(model), tuple(x.shape[1:])
    if not (pending and type(pending[-1]) is nn.Linear and x.is_cpu):
        return None
    layers: list[Layer] = []
    widest, multiply_adds = math.prod(shape), 0
    while len(shape) == 3 and (block := _pooled_convolution(pending[:3], shape)):
        convolution, shape = block
        layers += [convolution] if layers else [_Rearrange((0, 2, 3, 1)), convolution]
        multiply_adds += 4 * math.prod(shape) * convolution.weight[0].size
        pending, widest = pending[3:], max(widest, math.prod(shape))
    if pending and is_flatten(pending[0]):
        layers.append(_Rearrange((0, 3, 1, 2) if layers else tuple(range(x.ndim)), flatten=True))
        pending, shape = pending[1:], (math.prod(shape),)
    while pending:
        weights = weights_of(pending[0]) if type(pending[0]) is nn.Linear else None
        if weights is None or weights[0].shape[1:] != shape:
            return None
        from codim.models.dense import Dense  # Numba takes 0.3 s to import

        relu, tanh = (len(pending) > 1 and type(pending[1]) is kind for kind in (nn.ReLU, nn.Tanh))
        pending = pending[1 + (relu or tanh) :]
        weight, bias = weights if pending else map(with_two_logits, weights)
        layers.append(Dense(weight, bias, relu, tanh))
        shape, widest, multiply_adds = bias.shape, max(widest, len(bias)), multiply_adds + weight.size
    return Stack(layers, shape[0], widest, multiply_adds)


def _pooled_convolution(
    layers: list[nn.Module], shape: tuple[int, ...]
) -> "tuple[PooledConvolution, tuple[int, ...]] | None":
    """The layer and its output's shape, if these are a convolution, then 2 × 2 pooling and a ReLU in either order."""
    kinds = [type(layer) for layer in layers]
    if len(kinds) < 3 or kinds[0] not in (nn.Conv2d, GreyConv2d) or set(kinds[1:]) != {nn.MaxPool2d, nn.ReLU}:
        return None
    convolution, pool, weights = layers[0], layers[kinds.index(nn.MaxPool2d)], weights_of(layers[0])
    assert isinstance(convolution, nn.Conv2d) and isinstance(pool, nn.MaxPool2d)
    size, padding = convolution.kernel_size[0], convolution.padding[0]
    if weights is None or isinstance(padding, str):
        return None
    required = (
        *((convolution.kernel_size, size), (convolution.padding, padding)),
        *((convolution.stride, 1), (convolution.dilation, 1), (convolution.groups, 1)),
        *((pool.kernel_size, 2), (pool.stride, 2), (pool.padding, 0), (pool.dilation, 1)),
        *((pool.ceil_mode, False), (pool.return_indices, False)),
    )
    sides = [(side + 2 * padding - size + 1) // 2 for side in shape[1:]]
    standard = all(found in (value, (value, value)) for found, value in required)
    fits = weights[0].shape == (convolution.out_channels, shape[0], size, size) and min(*sides, *weights[0].shape) > 0
    if not (
        standard and fits and padding >= 0 and convolution.padding_mode == "zeros" and weights[0].dtype == np.float32
    ):
        return None
    from codim.models.convolution import PooledConvolution  # Numba takes 0.3 s to import

    return PooledConvolution(*weights, padding), (convolution.out_channels, *sides)


class _Rearrange(NamedTuple):
    axes: tuple[int, ...]
    flatten: bool = False

    def forward(self, x: NDArray) -> tuple[NDArray, tuple[int, ...]]:
        moved = x.transpose(self.axes)
        return moved.reshape(len(x), -1) if self.flatten else moved, moved.shape

    def backward(self, gradient: NDArray, memo: Any, *, inputs: bool = True, weights: bool = False) -> list[NDArray]:
        return [gradient.reshape(memo).transpose(np.argsort(self.axes))]
