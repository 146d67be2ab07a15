"""Madry et al.'s MNIST network."""

from typing import Literal

import torch
from torch import Tensor, nn


class GreyConv2d(nn.Conv2d):
    """Tensor cores need eight input channels, and padding with zeros costs less than going without them."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cuda and x.dtype == torch.bfloat16):
            return super().forward(x)
        x, weight = (nn.functional.pad(v.movedim(1, -1), (0, 7)).movedim(-1, 1) for v in (x, self.weight))
        return nn.functional.conv2d(x, weight, self.bias, self.stride, self.padding)


def madry_network(initialization: Literal["pytorch", "madry"] = "pytorch") -> nn.Sequential:
    """An untrained copy of Madry et al.'s MNIST network, for images (n, 1, 28, 28) with pixels from 0 to 1.

    It has two convolutions and two dense layers, at the indices 0, 3, 7 and 9. With `initialization="madry"`, the
    weights start from a truncated normal distribution of scale 0.1, and the biases at 0.1.
    """
    # Pooling before the ReLU is the same function as after it, with a quarter of the ReLU's work.
    model = nn.Sequential(
        *(GreyConv2d(1, 32, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(7 * 7 * 64, 1024), nn.ReLU(), nn.Linear(1024, 10)),
    )
    if initialization == "madry":
        for name, parameter in model.named_parameters():
            if name.endswith("weight"):
                nn.init.trunc_normal_(parameter, std=0.1, a=-0.2, b=0.2)
            else:
                nn.init.constant_(parameter, 0.1)
    return model.to(memory_format=torch.channels_last)
