"""A layer's weights as the solvers take them, with a bound on the error of the model's own arithmetic."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from codim.geometry.points import as_array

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
