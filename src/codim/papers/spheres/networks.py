"""The networks of Adversarial Spheres. Each gives one logit (n, 1), positive for the outer sphere."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_INITIALIZERS: dict[str, Callable[[Tensor], Tensor]] = {
    "pytorch": lambda weight: weight,
    "glorot": nn.init.xavier_uniform_,
    "he": nn.init.kaiming_normal_,
    "normal": nn.init.normal_,
}


def relu_network(dimension: int, hidden_units: int = 1000, initialization: str = "pytorch") -> nn.Sequential:
    """Two hidden layers, each with batch norm before its ReLU. Batch norm's shift is the layer's bias."""
    layers: list[nn.Module] = []
    for inputs in (dimension, hidden_units):
        layers += [nn.Linear(inputs, hidden_units, bias=False), nn.BatchNorm1d(hidden_units), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(hidden_units, 1))
    for hidden in layers[::3]:
        _INITIALIZERS[initialization](hidden.get_parameter("weight"))
    return model


class QuadraticNetwork(nn.Module):
    """scale·‖Wx‖² + bias, whose decision boundary is an ellipsoid about the origin."""

    def __init__(self, dimension: int, hidden_units: int = 1000) -> None:
        super().__init__()
        self.hidden = nn.Linear(dimension, hidden_units, bias=False)
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.bias = nn.Parameter(torch.tensor(-1.0))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.hidden(x).square().sum(1, keepdim=True) + self.bias

    def ellipsoid(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """α (d,), and axes (d, d) as columns, such that the logit has the sign of Σ αᵢ(x·axisᵢ)² − 1."""
        scale, bias = self.scale.item(), self.bias.item()
        if not bias < 0:
            raise ValueError(f"the bias is {bias:g}: unless it is negative, the origin is not on the inside")
        weights = self.hidden.weight.detach().cpu().double().numpy()
        squares, axes = np.linalg.eigh(weights.T @ weights)
        return squares * scale / -bias, axes

    def axes_out_of_range(self, outer_radius: float) -> int:
        """How many αᵢ lie outside [1/R², 1]. With none, no point of either sphere is misclassified."""
        alphas, _ = self.ellipsoid()
        return int(np.sum((alphas < outer_radius**-2) | (alphas > 1)))
