"""Torch's process-wide state: devices, seeds and denormals."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from codim.errors import UserError

Scalar = float | torch.Tensor  # a CUDA graph needs its changing numbers as tensors


def select_device(name: str) -> torch.device:
    """The device for `auto`, `cpu` or `cuda`. CUDA is set to repeatable kernels and true float32."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(f"device is cuda, but PyTorch {torch.__version__} finds no CUDA GPU: use cpu or auto")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Treat denormal floats as zero. Confident networks make many, and processors are slow on them."""
    flushed_before = np.finfo(np.float32).tiny / np.float32(2) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(bool(flushed_before))


@contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own generator (initial weights, dropout), and put the caller's state back after."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
