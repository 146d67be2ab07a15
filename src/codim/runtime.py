"""Torch's process-wide state: devices, seeds and denormals."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from codim.errors import UserError

Scalar = float | torch.Tensor  # a CUDA graph needs its changing numbers as tensors

_BACKENDS: Any = torch.backends
_PRECISIONS = [_BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn]  # the processor's
_PRECISIONS += [_BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn]


def select_device(name: str) -> torch.device:
    """The device for `auto`, `cpu` or `cuda`. CUDA is set to repeatable kernels and true float32."""
    if name not in ("auto", "cpu", "cuda"):
        raise UserError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cpu" or ((fault := _cuda_fault()) and name == "auto"):
        return torch.device("cpu")
    if fault:
        raise UserError(f"device is cuda, but PyTorch {torch.__version__} {fault}: use cpu or auto")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def _cuda_fault() -> str | None:
    if not torch.cuda.is_available():
        return "finds no CUDA GPU"
    try:  # a card that is too old or too new for this build is listed, and fails at its first kernel
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"cannot run on this GPU ({str(error).strip().partition(chr(10))[0]})"
    return None


def is_true_float32(cuda: bool) -> bool:
    return all(each.fp32_precision in ("none", "ieee") for each in _PRECISIONS[: None if cuda else 3])


@contextmanager
def restored_switches() -> Iterator[None]:
    """Put torch's switches for precision and for repeatable kernels back afterwards."""
    # The public switches read what they inherit, so writing that back would stop them from inheriting.
    precisions, deterministic = _BACKENDS._get_fp32_precision_state(), torch.backends.cudnn.deterministic
    try:
        yield
    finally:
        _BACKENDS._set_fp32_precision_state(precisions)
        torch.backends.cudnn.deterministic = deterministic


def true_float32(cuda: bool) -> AbstractContextManager[None]:
    """Switch off TF32 and bfloat16 in float32 products, whose rounding moves the boundary, and then back."""
    return nullcontext() if is_true_float32(cuda) else ieee_switches()


@contextmanager
def ieee_switches() -> Iterator[None]:
    """Set torch's older and newer switches alike to true float32. `torch.export` fails while they disagree."""
    with restored_switches():
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        for each in _PRECISIONS:
            each.fp32_precision = "ieee"
        yield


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
        generators.append(
            torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
        )
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
