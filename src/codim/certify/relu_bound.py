"""Wong and Kolter's (2018) certified bound for a network with one hidden ReLU layer."""

import torch
from torch import Tensor, nn

from codim.attacks.balls import Scalar
from codim.geometry.norms import NormLike, dual

_BISECTIONS = 20


def margin_bounds(model: nn.Module, x: Tensor, y: Tensor, eps: Scalar, norm: NormLike) -> Tensor:
    """Lower bounds (n, classes − 1) on the true logit's lead over each rival, anywhere in the ε-ball.

    `eps` is a number or has shape (n,). The bound is exact where no unit changes sign in the ball.
    """
    first, last = _layers(model)
    w2: Tensor = last.weight
    b2: Tensor = w2.new_zeros(last.out_features) if last.bias is None else last.bias
    if len(w2) == 1:
        w2, b2 = torch.cat([0 * w2, w2]), torch.cat([0 * b2, b2])
    q, radius = dual(norm), torch.as_tensor(eps, dtype=x.dtype, device=x.device).reshape(-1, 1)
    z, spread = first(x), radius * torch.linalg.vector_norm(first.weight, q, dim=1)
    below, above = (spread - z).relu(), (spread + z).relu()  # how far each unit can go under and over 0
    slope = above / (above + below).clamp_min(1e-12)
    others = torch.arange(len(w2) - 1, device=x.device)
    rivals = others + (others >= y[:, None])
    true = nn.functional.one_hot(y, len(w2)).to(x.dtype)[:, None]
    contrast = true - nn.functional.one_hot(rivals, len(w2)).to(x.dtype)
    through = (contrast @ w2) * slope[:, None]
    linear = contrast @ b2 + (through * z[:, None] + through.clamp_max(0) * below[:, None]).sum(2)
    return linear - radius * torch.linalg.vector_norm(through @ first.weight, q, dim=2)


def robust_loss(model: nn.Module, x: Tensor, y: Tensor, strength: Scalar, *, eps: float, norm: NormLike) -> Tensor:
    """The cross-entropy of the negated bounds: an upper bound on the worst loss within `strength`·`eps`."""
    return nn.functional.softplus((-margin_bounds(model, x, y, strength * eps, norm)).logsumexp(1)).mean()


@torch.no_grad()
def certified_radius(model: nn.Module, x: Tensor, y: Tensor, norm: NormLike, limit: Tensor) -> Tensor:
    """The largest ε (n,) below `limit` (n,) that bisection certifies; 0 for a misclassified point."""
    low, high = torch.zeros_like(limit), limit
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        safe = margin_bounds(model, x, y, middle, norm).amin(1) > 0
        low, high = torch.where(safe, middle, low), torch.where(safe, high, middle)
    return low


def _layers(model: nn.Module) -> tuple[nn.Linear, nn.Linear]:
    match list(model.children()) if type(model).forward is nn.Sequential.forward else None:
        case [nn.Linear() as first, nn.ReLU(), nn.Linear() as last]:
            return first, last
    raise ValueError("the certified bound needs nn.Sequential(nn.Linear, nn.ReLU, nn.Linear)")
