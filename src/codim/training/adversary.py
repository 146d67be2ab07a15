"""The adversary that training plays against."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from codim.attacks.ascent import Ascent, Engine, Perturbed, StepRule, ascend
from codim.attacks.balls import Bounds, Scalar
from codim.attacks.gradient import Backend, row_space_engine
from codim.attacks.reference import ascend_cleverhans
from codim.geometry.norms import NormLike, as_norm
from codim.models.logits import Logits
from codim.models.stack import stack_of

# (x, y, noise in [−1, 1], share of the budget) → adversarial x
Opponent = Callable[[Tensor, Tensor, Tensor, Scalar], Tensor]


@dataclass(frozen=True)
class Adversary:
    """PGD with a random start. `Ascent` explains the rules; the defaults are the paper's for Planes.

    With `precision="auto"` the attack, but never the weights' update, runs in bfloat16 on hardware that
    has it. `compiled` passes the attacked model through `torch.compile` on a GPU, which long runs repay.
    """

    rule: StepRule = "cleverhans"
    eps: float = 1.0
    norm: NormLike = 2
    steps: int = 30
    step_size: float = 0.05
    backend: Backend = "codim"
    precision: Literal["float32", "auto"] = "float32"
    compiled: bool = False

    def __post_init__(self) -> None:
        if self.rule not in ("pgd", "cleverhans", "sign"):
            raise ValueError(f'rule must be "pgd", "cleverhans" or "sign", not {self.rule!r}')
        if not (self.eps >= 0 and self.steps >= 1 and self.step_size > 0):
            raise ValueError("an adversary needs eps ≥ 0, steps ≥ 1 and step_size > 0")
        if self.backend == "cleverhans" and self.rule == "pgd" and as_norm(self.norm) == 2:
            raise ValueError('cleverhans has no sound L2 step: use the rule "cleverhans" or "sign" with it')

    def against(self, model: nn.Module, batch: Tensor, bounds: Bounds) -> Opponent:
        """Attacks the model's current weights, on batches like `batch`."""
        ascent = Ascent(as_norm(self.norm), self.steps, self.step_size, bounds, self.rule)
        halve = self.precision == "auto" and self.backend == "codim" and has_bfloat16(batch.device)
        engine = row_space_engine(model, batch, ascent) if self.backend == "codim" else None
        if engine is None and self.backend == "codim" and not halve and stack_of(model, batch):
            engine = partial(_through_stack, model)
        engine = engine or self._through_frozen_copy(model, batch.device, halve)

        def opponent(x: Tensor, y: Tensor, noise: Tensor, strength: Scalar) -> Tensor:
            whole = isinstance(strength, float) and strength == 1
            scaled = ascent if whole else replace(ascent, step_size=self.step_size * strength)
            return engine(x, y, [self.eps * strength], scaled, noise).points[0]

        return opponent

    def _through_frozen_copy(self, model: nn.Module, device: torch.device, halve: bool) -> Engine:
        """The copy spares each attack step a cast of the weights, and the model a change of mode."""
        frozen = copy.deepcopy(model).eval().requires_grad_(False)
        if halve:
            frozen.bfloat16()
        forward = (lambda x: frozen(x.bfloat16()).float()) if halve else frozen
        if self.compiled and device.type == "cuda":
            forward = torch.compile(forward, dynamic=False)
        logits = Logits(forward, checked=False)
        engine = partial(ascend if self.backend == "codim" else ascend_cleverhans, logits)
        pairs = list(zip(frozen.state_dict().values(), model.state_dict().values(), strict=True))

        def refreshed(*arguments: Any) -> Perturbed:
            for target, source in pairs:
                target.copy_(source)
            return engine(*arguments)

        return refreshed


def _through_stack(model: nn.Module, x: Tensor, *arguments: Any) -> Perturbed:
    from codim.attacks.stacked import ascend_stack  # Numba takes 0.3 s to import

    stack = stack_of(model, x)  # anew each time, since it copies some of the weights
    assert stack is not None
    return ascend_stack(stack, x, *arguments, checked=False)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is tens of times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
