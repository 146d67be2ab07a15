"""Wong and Kolter's (2018) certified bound for a network with one hidden ReLU layer."""

import torch
from torch import Tensor, nn

from codim.geometry.norms import NormLike, dual
from codim.models.structure import structure_of, with_two_logits
from codim.runtime import Scalar

_BISECTIONS = 20
_MOST_VALUES = 2**22  # in the largest array of a batch


def margin_bounds(model: nn.Module, x: Tensor, y: Tensor, eps: Scalar, norm: NormLike) -> Tensor:
    """Lower bounds (n, classes − 1) on the true logit's lead over each rival, anywhere in the ε-ball.

    `eps` is a number or has shape (n,). The bound is exact where no unit changes sign in the ball.
    """
    first, last = _layers(model, x)
    radius = torch.as_tensor(eps, dtype=x.dtype, device=x.device).reshape(-1, 1)
    return _Relaxation(first, norm).bounds(first(x), *_leads(last, y), radius)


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


class _Relaxation:
    def __init__(self, first: nn.Linear, norm: NormLike) -> None:
        self.weight, self.q = first.weight, dual(norm)
        self.lengths = torch.linalg.vector_norm(self.weight, self.q, dim=1)

    def bounds(self, z: Tensor, weights: Tensor, biases: Tensor, radius: Tensor) -> Tensor:
        """Bounds (n, rivals) on what `_leads` gives, within `radius` (n, 1) of points whose units get `z` (n, h)."""
        spread = radius * self.lengths
        below, above = (spread - z).relu(), (spread + z).relu()  # how far each unit can go under and over 0
        slope = above / (above + below).clamp_min(1e-12)
        through = weights * slope[:, None]
        linear = biases + (through * z[:, None] + through.clamp_max(0) * below[:, None]).sum(2)
        return linear - radius * torch.linalg.vector_norm(through @ self.weight, self.q, dim=2)


def robust_loss(model: nn.Module, x: Tensor, y: Tensor, strength: Scalar, *, eps: float, norm: NormLike) -> Tensor:
    """The cross-entropy of the negated bounds: an upper bound on the worst loss within `strength`·`eps`."""
    return nn.functional.softplus((-margin_bounds(model, x, y, strength * eps, norm)).logsumexp(1)).mean()


@torch.no_grad()
def certified_radius(model: nn.Module, x: Tensor, y: Tensor, norm: NormLike, limit: Tensor) -> Tensor:
    """The largest ε (n,) below `limit` (n,) that bisection certifies; 0 for a misclassified point."""
    first, last = _layers(model, x)
    relaxation, size = _Relaxation(first, norm), 1 + _MOST_VALUES // (last.out_features * max(first.weight.shape))
    batches = zip(x.split(size), y.split(size), limit.split(size), strict=True)
    return torch.cat([_bisect(relaxation, first(part), *_leads(last, labels), high) for part, labels, high in batches])


def _bisect(relaxation: _Relaxation, z: Tensor, weights: Tensor, biases: Tensor, high: Tensor) -> Tensor:
    low, open_rivals = torch.zeros_like(high), torch.ones_like(biases, dtype=torch.bool)
    for _ in range(_BISECTIONS):
        middle, (rows, rivals) = (low + high) / 2, torch.where(open_rivals)
        bounds = relaxation.bounds(z[rows], weights[rows, rivals, None], biases[rows, rivals, None], middle[rows, None])
        threats = torch.zeros_like(open_rivals).index_put_((rows, rivals), ~(bounds[:, 0] > 0))
        safe = ~threats.any(1)
        low, high = torch.where(safe, middle, low), torch.where(safe, high, middle)
        # A rival that can't win within `high` needs no second look.
        open_rivals = torch.where(safe[:, None], open_rivals, threats)
    return low


def _layers(model: nn.Module, x: Tensor) -> tuple[nn.Linear, nn.Linear]:
    if (structure := structure_of(model, x.shape[1:])).kind != "shallow" or x.ndim != 2:
        raise ValueError("the certified bound needs nn.Sequential(nn.Linear, nn.ReLU, nn.Linear)")
    return structure.dense[0].linear, structure.dense[1].linear
