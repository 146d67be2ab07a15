"""Change a torch model's mode by its own methods, and put back what running it changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import nn


def set_mode(model: nn.Module, training: bool) -> None:
    try:
        model.train() if training else model.eval()
    except NotImplementedError:  # an export's mode is part of its graph
        model.training = training
        for layer in model.children():
            set_mode(layer, training)


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode, and give each layer its own mode back afterwards."""
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        if any(training for _, training in modes):
            set_mode(model, False)
        yield
    finally:
        for layer, training in modes:  # parents come first, since they set their children too
            if layer.training != training:
                set_mode(layer, training)
                layer.training = training


class Wrapper(nn.Module):
    """A layer around `model`, whose mode still changes by its own methods."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        set_mode(self.model, mode)
        return self


class SavedTensors:
    """A copy of the model's parameters and buffers."""

    def __init__(self, model: nn.Module) -> None:
        self.saved = [
            (layer, name, tensor, tensor.detach().clone())
            for layer in model.modules()
            for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False))
            if not nn.parameter.is_lazy(tensor) and tensor.layout is torch.strided
        ]

    def restore(self) -> bool:
        """Put the saved values back, and return whether any had changed."""
        changed = False
        for layer, name, tensor, copy in self.saved:
            if getattr(layer, name) is not tensor:
                setattr(layer, name, tensor)
                changed = True
            if not tensor.equal(copy):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(copy)  # unseen by autograd, which may be about to go back through it
                changed = True
        return changed
