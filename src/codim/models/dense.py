"""A linear layer and its activation, forward and back on arrays."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Memo = tuple[NDArray, NDArray]


class Dense(NamedTuple):
    """It shares the weights' memory, and overwrites the gradient that it is given."""

    weight: NDArray
    bias: NDArray
    relu: bool
    tanh: bool

    def forward(self, x: NDArray) -> tuple[NDArray, Memo]:
        out = x @ self.weight.T
        _add_bias(out, self.bias, self.relu)
        return np.tanh(out, out=out) if self.tanh else out, (x, out)

    def backward(self, gradient: NDArray, memo: Memo, *, inputs: bool = True, weights: bool = False) -> list[NDArray]:
        if self.relu or self.tanh:
            _through_activation(gradient, memo[1], self.relu)
        found = [gradient @ self.weight] if inputs else []
        return [*found, gradient.T @ memo[0], gradient.sum(0)] if weights else found


@njit(cache=True, nogil=True)
def _add_bias(out: NDArray, bias: NDArray, relu: bool) -> None:
    zero = out.dtype.type(0)
    for i in range(len(out)):
        for j in range(len(bias)):
            z = out[i, j] + bias[j]
            out[i, j] = zero if relu and z <= 0 else z


@njit(cache=True, nogil=True)
def _through_activation(gradient: NDArray, out: NDArray, relu: bool) -> None:
    zero, one = out.dtype.type(0), out.dtype.type(1)
    for i in range(len(out)):
        if relu:
            for j in range(out.shape[1]):
                gradient[i, j] *= one if out[i, j] > zero else zero
        else:
            for j in range(out.shape[1]):
                gradient[i, j] *= one - out[i, j] * out[i, j]
