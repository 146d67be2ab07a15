"""Tensors of points, labels and logits (n, classes)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from codim.errors import NonFiniteScores
from codim.geometry.points import as_array

BAD_LOGITS = "the model returned NaN or infinite logits"


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A tensor outside any autograd graph. It may share memory with `values`."""
    if isinstance(values, Tensor):
        return values.clone() if values.is_inference() else values.detach()
    if (array := as_array(values)).dtype.kind not in "biuf":
        raise ValueError(f"expected numbers, not values of the type {array.dtype}: give text as codes or as 0 and 1")
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def batch_size(x: Tensor) -> int:
    """The number of rows to pass at once: few enough for a processor's cache, or enough to fill a GPU."""
    values = 2**16 if x.is_cpu and x.ndim > 2 else 2**21  # an image's activations far outgrow it
    width = max(1, x.shape[1:].numel())
    fewest = min(32, max(2, 2**20 // width)) if x.is_cpu else 32
    return min(2**14, max(fewest, values // width))


def check_labels(y: Tensor, classes: int) -> None:
    labels = y.numpy(force=True)
    if len(outside := labels[labels.astype(np.uint64) >= classes]):  # a negative label wraps round
        raise ValueError(f"label {int(outside[0])} is outside the model's classes, 0 to {classes - 1}")


def lead_of(logits: Tensor, y: Tensor) -> Tensor:
    """How far the true class `y` (n,) is ahead (..., n) of its strongest rival, in `logits` (..., n, classes)."""
    true = y[:, None].expand(*logits.shape[:-1], 1)
    return logits.gather(-1, true)[..., 0] - logits.scatter(-1, true, -np.inf).amax(-1)


def two_columns(logits: Tensor) -> Tensor:
    """Turn one logit z, as (n,) or (n, 1), into (0, z)."""
    logits = logits[:, None] if logits.ndim == 1 else logits
    return logits if logits.shape[1] > 1 else torch.cat([0 * logits, logits], 1)  # a trace can read this 0


class Logits:
    """Calls a function that gives logits.

    With `checked`, values that are not finite raise. Training turns that off: it reports divergence
    itself, and a check would make the processor wait for the GPU.
    """

    def __init__(self, model: Callable[[Tensor], Tensor], *, checked: bool = True) -> None:
        self.model, self.checked = model, checked

    def __call__(self, x: Tensor) -> Tensor:
        logits = self.model(x)
        if self.checked and not _all_finite(logits):
            raise NonFiniteScores(BAD_LOGITS)
        return two_columns(logits)


def largest_of(x: Tensor) -> float:
    """The greatest magnitude among the points `x` (n, ...), or an error if they are no such points."""
    if x.ndim < 2:
        raise ValueError(f"x must be (n, ...) with a row for each point, not {tuple(x.shape)}")
    low, high = map(Tensor.item, x.aminmax()) if x.numel() else (0.0, 0.0)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError("x holds NaN or infinite values")
    return max(-low, high)


def _all_finite(values: Tensor) -> bool:
    """Whether all values are finite. A sum is much quicker than `isfinite`, but may overflow."""
    values = values.detach()
    return math.isfinite(values.sum()) or bool(values.isfinite().all())
