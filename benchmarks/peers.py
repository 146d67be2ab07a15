"""The paper's own stack, tuned fairly: a plain torch loop, and cleverhans by the route that does not leak."""

import torch
from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.torch.utils import clip_eta
from torch import Tensor, nn


def cleverhans_pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    norm: float = 2,
    *,
    steps: int = 30,
    step_size: float = 0.05,
    random_start: bool = False,
    bounds: tuple[float, float] | None = None,
) -> Tensor:
    low, high = bounds or (None, None)
    point = x + clip_eta(torch.empty_like(x).uniform_(-eps, eps), norm, eps) if random_start else x
    model.requires_grad_(False)  # spares it the weights' gradients
    for _ in range(steps):
        point = fast_gradient_method(model, point, step_size, norm, low, high, y).detach()
        point = x + clip_eta(point - x, norm, eps)
        point = point.clamp(low, high) if bounds else point
    model.requires_grad_(True)
    return point


def plain_training(
    model: nn.Module, x: Tensor, y: Tensor, *, epochs: int, batch: int, rate: float, **attack: object
) -> None:
    """Adam on cross-entropy, against cleverhans's PGD if `attack` has its settings."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(x), device=x.device).split(batch):
            points, labels = x[rows], y[rows]
            if attack:
                points = cleverhans_pgd(model, points, labels, random_start=True, **attack)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points), labels).backward()
            optimizer.step()
