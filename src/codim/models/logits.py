"""Read a torch model's outputs as logits (n, classes)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

BAD_LOGITS = "the model returned NaN or infinite logits"
_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy", "Alias")


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A tensor outside any autograd graph. It may share memory with `values`."""
    if isinstance(values, Tensor):
        return values.clone() if values.is_inference() else values.detach()
    array = np.asarray(values)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def batch_size(x: Tensor) -> int:
    """Rows to pass at once: few enough for a processor's cache, or enough to fill a GPU."""
    values = 2**16 if x.is_cpu and x.ndim > 2 else 2**21  # an image's activations far outgrow it
    return min(2**14, max(32, values // max(1, x.shape[1:].numel())))


def check_labels(y: Tensor, classes: int) -> None:
    labels = y.cpu().numpy()
    if len(outside := labels[(labels < 0) | (labels >= classes)]):
        raise ValueError(f"label {int(outside[0])} is outside the model's classes, 0 to {classes - 1}")


def lead_of(logits: Tensor, y: Tensor) -> Tensor:
    """How far the true class `y` (n,) is ahead (..., n) of its strongest rival, in `logits` (..., n, classes)."""
    true = y[:, None].expand(*logits.shape[:-1], 1)
    return logits.gather(-1, true)[..., 0] - logits.scatter(-1, true, -np.inf).amax(-1)


class Logits:
    """Calls a model. One output z becomes (0, z), and probabilities become their logarithms.

    With `checked`, values that are not finite raise. Training turns that off: it reports divergence
    itself, and a check would make the processor wait for the GPU.
    """

    def __init__(self, model: Callable[[Tensor], Tensor], *, checked: bool = True) -> None:
        self.model = model
        self.checked = checked
        self.probabilities: bool | None = None

    def __call__(self, x: Tensor) -> Tensor:
        output = self.model(x)
        if not isinstance(output, Tensor) or output.ndim not in (1, 2) or len(output) != len(x):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(f"the model must return logits of shape ({len(x)}, classes), not {found}")
        if output.ndim == 1:
            output = output[:, None]
        if self.probabilities is None:
            self.probabilities = _are_probabilities(output)
        if self.checked:
            self._check(output.detach())
        if output.shape[1] > 1:
            return output.log() if self.probabilities else output
        return torch.cat([torch.zeros_like(output), output.logit() if self.probabilities else output], 1)

    def _check(self, output: Tensor) -> None:
        low, high = (float(value) for value in output.aminmax())
        if not np.isfinite(high - low):
            raise ValueError(BAD_LOGITS)
        saturated = low < torch.finfo(output.dtype).tiny or (output.shape[1] == 1 and high == 1)
        if self.probabilities and saturated:
            raise ValueError(
                "the model returns probabilities that underflow, which hides its gradient: "
                "remove its final softmax or sigmoid, so that it returns logits"
            )


def _are_probabilities(output: Tensor) -> bool:
    """Logits may look like probabilities by chance, so the autograd graph has to agree."""
    low, high = (float(value) for value in output.detach().aminmax())
    if not 0 <= low <= high <= 1 or output.grad_fn is None:
        return False
    node: Any = output.grad_fn
    if output.shape[1] == 1:
        while node.name().startswith(_RESHAPES):
            node = node.next_functions[0][0]
        return bool(node.name().startswith("SigmoidBackward"))
    if (output.detach().sum(1) - 1).abs().max() > 100 * torch.finfo(output.dtype).eps:
        return False
    pending, seen = [node], {node, None}
    while pending:
        node = pending.pop()
        if node.name().startswith(("SoftmaxBackward", "ExpBackward", "SigmoidBackward")):
            return True
        parents = {parent for parent, _ in node.next_functions} - seen
        seen |= parents
        pending += parents
    return False
