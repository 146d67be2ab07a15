"""A linear layer and its activation, forward and back on arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.kernels import kernel


class Dense(NamedTuple):
    """A dense layer. It shares the weights' memory, and overwrites the gradient that it is given."""

    weight: NDArray
    bias: NDArray
    relu: bool
    tanh: bool

    def forward(self, x: NDArray) -> tuple[NDArray, NDArray]:
        out = x @ self.weight.T
        _add_bias(out, self.bias, self.relu)
        return np.tanh(out, out=out) if self.tanh else out, out

    def backward(self, gradient: NDArray, out: NDArray) -> NDArray:
        self.through_activation(gradient, out)
        return gradient @ self.weight

    def through_activation(self, gradient: NDArray, out: NDArray) -> None:
        if self.relu or self.tanh:
            _through_activation(gradient, out, self.relu)


@kernel()
def _add_bias(out: NDArray, bias: NDArray, relu: bool) -> None:
    zero = out.dtype.type(0)
    for i in range(len(out)):
        for j in range(len(bias)):
            z = out[i, j] + bias[j]
            out[i, j] = zero if relu and z <= 0 else z


@kernel()
def _through_activation(gradient: NDArray, out: NDArray, relu: bool) -> None:
    zero, one = out.dtype.type(0), out.dtype.type(1)
    for i in range(len(out)):
        if relu:
            for j in range(out.shape[1]):
                gradient[i, j] *= one if out[i, j] > zero else zero
        else:
            for j in range(out.shape[1]):
                gradient[i, j] *= one - out[i, j] * out[i, j]
