"""Replay a training step as one CUDA graph, since launching its kernels takes longer than running them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_WARM_UP_CALLS = 2


class Graphed:
    """A function of tensors, floats and Nones that is captured once per shape of its first argument."""

    def __init__(self, step: Callable[..., Any], device: torch.device) -> None:
        self.step, self.device = step, device
        self.calls: Counter[torch.Size] = Counter()
        self.slots: dict[torch.Size, list[Tensor | None]] = {}
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Any]] = {}
        self.stream = torch.cuda.Stream(device)

    def __call__(self, first: Tensor, *others: Tensor | float | None) -> Any:
        with torch.cuda.device(self.device):  # streams and graphs belong to the current card, and not to the tensors'
            return self._run(first, *others)

    def _run(self, first: Tensor, *others: Tensor | float | None) -> Any:
        shape, arguments = first.shape, (first, *others)
        if shape not in self.slots:
            self.slots[shape] = [
                None if value is None else torch.as_tensor(value, device=first.device).clone() for value in arguments
            ]
        slots = self.slots[shape]
        for slot, value in zip(slots, arguments, strict=True):
            if slot is None or value is None:
                continue
            if isinstance(value, Tensor):
                slot.copy_(value)
            else:
                slot.fill_(value)
        self.calls[shape] += 1
        if self.calls[shape] <= _WARM_UP_CALLS:  # real steps, on a side stream as capturing requires
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(*slots)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if shape not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[shape] = graph, self.step(*slots)
        graph, result = self.graphs[shape]
        graph.replay()
        return result
