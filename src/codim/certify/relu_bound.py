"""Wong and Kolter's (2018) certified bound for a network with one hidden ReLU layer."""

import torch
from torch import Tensor, nn

from codim.geometry.norms import NormLike, dual
from codim.models.structure import structure_of, with_two_logits
from codim.runtime import Scalar


def margin_bounds(model: nn.Module, x: Tensor, y: Tensor, eps: Scalar, norm: NormLike) -> Tensor:
    """Lower bounds (n, classes − 1) on the true logit's lead over each rival, anywhere in the ε-ball.

    `eps` is a number or has shape (n,). The bound is exact where no unit changes sign in the ball.
    """
    first, last = _layers(model, x)
    radius = torch.as_tensor(eps, dtype=x.dtype, device=x.device).reshape(-1, 1)
    z, (weights, biases), q = first(x), _leads(last, y), dual(norm)
    spread = radius * torch.linalg.vector_norm(first.weight, q, dim=1)
    below, above = (spread - z).relu(), (spread + z).relu()  # how far each unit can go under and over 0
    through = weights * (above / (above + below).clamp_min(1e-12))[:, None]
    linear = biases + (through * z[:, None] + through.clamp_max(0) * below[:, None]).sum(2)
    return linear - radius * torch.linalg.vector_norm(through @ first.weight, q, dim=2)


def _leads(last: nn.Linear, y: Tensor) -> tuple[Tensor, Tensor]:
    """The true logit less each rival's, as weights (n, rivals, h) and biases (n, rivals) on the hidden units."""
    w2: Tensor = last.weight
    b2: Tensor = w2.new_zeros(last.out_features) if last.bias is None else last.bias
    w2, b2 = with_two_logits(w2), with_two_logits(b2)
    others = torch.arange(len(w2) - 1, device=y.device)
    rivals = others + (others >= y[:, None])
    true = nn.functional.one_hot(y, len(w2)).to(w2.dtype)[:, None]
    contrast = true - nn.functional.one_hot(rivals, len(w2)).to(w2.dtype)
    return contrast @ w2, contrast @ b2


def robust_loss(model: nn.Module, x: Tensor, y: Tensor, strength: Scalar, *, eps: float, norm: NormLike) -> Tensor:
    """The cross-entropy of the negated bounds: an upper bound on the worst loss within `strength`·`eps`."""
    return nn.functional.softplus((-margin_bounds(model, x, y, strength * eps, norm)).logsumexp(1)).mean()


def _layers(model: nn.Module, x: Tensor) -> tuple[nn.Linear, nn.Linear]:
    if (structure := structure_of(model, x.shape[1:])).kind != "shallow" or x.ndim != 2:
        raise ValueError("the certified bound needs nn.Sequential(nn.Linear, nn.ReLU, nn.Linear)")
    return structure.dense[0].linear, structure.dense[1].linear
