"""A plain network's forward and backward passes on arrays, without autograd's overhead (docs/library.md)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.errors import NonFiniteScores
from codim.kernels import for_each_block, thread_count
from codim.models.classifier import Classifier
from codim.models.outputs import BAD_LOGITS
from codim.models.structure import Structure, with_two_logits

_CACHED_VALUES = 2**16
_FEWEST_ROWS = 256  # BLAS repacks the weights for each block
_WORTH_THREADS = 5e7  # multiply-adds


class Layer(Protocol):
    def forward(self, x: NDArray) -> tuple[NDArray, Any]:
        """The output, and a memo for the way back."""

    def backward(self, gradient: NDArray, memo: Any) -> NDArray:
        """The gradient in the input."""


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
            gradient = layer.backward(gradient, memo)
        return gradient

    def predict(self, x: Tensor) -> NDArray[np.int64]:
        points, logits = x.numpy(), np.empty((len(x), self.classes))

        def work(rows: slice) -> None:
            with np.errstate(all="ignore"):
                logits[rows] = self.forward(points[rows])[0]

        self.in_blocks(work, len(x))
        if not np.isfinite(logits).all():
            raise NonFiniteScores(BAD_LOGITS)
        return logits.argmax(1)

    def in_blocks(self, work: Callable[[slice], None], count: int, passes: int = 1) -> None:
        """Call `work` on even blocks of rows that fit in the cache, side by side if it is long enough to pay."""
        if not count:
            return
        threads = thread_count() if count * passes * self.multiply_adds > _WORTH_THREADS else 1
        rounds = math.ceil(count / (threads * max(_FEWEST_ROWS, _CACHED_VALUES // self.widest)))
        for_each_block(work, count, math.ceil(count / (rounds * threads)))


def stack_of(structure: Structure, x: Tensor) -> Stack | None:
    """The network on points like `x`, if it is made of the layers here and runs on the CPU."""
    if not (structure.arrays and x.is_cpu):
        return None
    from codim.engines.updates import Dense

    layers: list[Layer] = [_Rearrange((0, 2, 3, 1))] if structure.front else []
    shape, widest, multiply_adds = tuple(x.shape[1:]), x.shape[1:].numel(), 0
    for first in range(0, len(structure.front), 3):
        from codim.engines.convolution import pooled_convolution

        if (block := pooled_convolution(structure.front[first : first + 3], shape)) is None:
            return None
        convolution, shape = block
        layers.append(convolution)
        widest = max(widest, math.prod(shape))
        multiply_adds += 4 * math.prod(shape) * convolution.channels * convolution.size**2
    if structure.arrays[0][0].shape[1] != math.prod(shape):
        return None
    if len(shape) != 1:
        layers.append(_Rearrange((0, 3, 1, 2) if layers else tuple(range(x.ndim)), flatten=True))
    *hidden, last = structure.arrays
    for (weight, bias), layer in zip([*hidden, map(with_two_logits, last)], structure.dense, strict=True):
        layers.append(Dense(weight, bias, layer.activation is nn.ReLU, layer.activation is nn.Tanh))
        widest, multiply_adds = max(widest, len(bias)), multiply_adds + weight.size
    return Stack(layers, len(bias), widest, multiply_adds)


def labeller(classifier: Classifier, example: Tensor) -> Callable[[Tensor], NDArray]:
    """A function that gives what `predict` gives, up to rounding, for many batches like `example`."""
    return (stack_of(classifier.structure(example), example) or classifier).predict


class _Rearrange(NamedTuple):
    axes: tuple[int, ...]
    flatten: bool = False

    def forward(self, x: NDArray) -> tuple[NDArray, tuple[int, ...]]:
        moved = x.transpose(self.axes)
        return moved.reshape(len(x), -1) if self.flatten else moved, moved.shape

    def backward(self, gradient: NDArray, memo: Any) -> NDArray:
        return gradient.reshape(memo).transpose(np.argsort(self.axes))
