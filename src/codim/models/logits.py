"""Read any torch classifier as a function to logits (n, classes), and leave it as it was found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from codim.models.sequence import plain_layers
from codim.models.stack import stack_of

BAD_LOGITS = "the model returned NaN or infinite logits"
_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy", "Alias")


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode with autograd on, whatever the caller's context. Each layer gets its mode back."""
    # The flags are set directly because an exported model's `.eval()` raises.
    training = [layer for layer in model.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A tensor outside any autograd graph. It may share memory with `values`."""
    if isinstance(values, Tensor):
        return values.clone() if values.is_inference() else values.detach()
    array = np.asarray(values)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def as_input(model: nn.Module, x: Tensor) -> Tensor:
    """`x` in the model's precision and on its device."""
    for state in chain(model.parameters(), model.buffers()):
        if state.is_floating_point():
            return x.to(state)
    return x if x.is_floating_point() else x.float()


def batch_size(x: Tensor) -> int:
    """Rows to pass at once: few enough for a processor's cache, or enough to fill a GPU."""
    values = 2**16 if x.is_cpu and x.ndim > 2 else 2**21  # an image's activations far outgrow it
    return min(2**14, max(32, values // max(1, x.shape[1:].numel())))


def check_labels(y: Tensor, classes: int) -> None:
    labels = y.cpu().numpy()
    if len(outside := labels[(labels < 0) | (labels >= classes)]):
        raise ValueError(f"label {int(outside[0])} is outside the model's classes, 0 to {classes - 1}")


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


def _reader(model: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    logits, layers = Logits(model), plain_layers(model)
    if layers and type(layers[-1]) is nn.Linear:
        logits.probabilities = False
    else:
        with evaluating(model):
            logits(example[:1].clone().requires_grad_())  # shows it the graph

    def read(points: Tensor) -> Tensor:
        with evaluating(model), torch.no_grad():
            return torch.cat([logits(batch) for batch in points.split(batch_size(points))]).cpu()

    return read


def logits_of(model: nn.Module, x: Tensor | ArrayLike) -> Tensor:
    """The logits (n, classes) of at least one point, on the CPU."""
    points = as_input(model, as_tensor(x))
    return _reader(model, points)(points)


def labeller(model: nn.Module, example: Tensor) -> Callable[[Tensor], NDArray[np.int64]]:
    """`predict`, up to rounding, for many batches that are already in the model's precision and on its device."""
    stack = stack_of(model, example)
    if stack is None:
        read = _reader(model, example)
        return lambda points: read(points).argmax(1).numpy()

    def labels_of(points: Tensor) -> NDArray[np.int64]:
        values, logits = points.numpy(), np.empty((len(points), stack.classes))

        def work(rows: slice) -> None:
            with np.errstate(all="ignore"):
                logits[rows] = stack.forward(values[rows])[0]

        stack.in_blocks(work, len(points))
        if not np.isfinite(logits).all():
            raise ValueError(BAD_LOGITS)
        return logits.argmax(1)

    return labels_of


def predict(model: nn.Module, x: Tensor | ArrayLike) -> NDArray[np.int64]:
    """The predicted labels (n,). A tie goes to the lowest class. The model itself judges, never a fast path."""
    points = as_tensor(x)
    return logits_of(model, points).argmax(1).numpy() if len(points) else np.empty(0, np.int64)
