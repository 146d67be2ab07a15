"""The adversary that training plays against."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from codim.attacks.gradient import Backend, ascend_cleverhans
from codim.attacks.paths import falls_short
from codim.engines.ascent import Ascent, AscentResult, Engine, StepRule, ascend, cube_noise
from codim.engines.choice import fast_engine
from codim.errors import UserError
from codim.geometry.norms import NormLike, as_norm
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.models.outputs import Logits, evaluation_mode, lead_of, set_mode, two_columns
from codim.models.structure import is_own
from codim.runtime import Scalar
from codim.training.learners import AutogradLearner, Batches, Learner, used_columns


@dataclass(frozen=True)
class Adversary:
    """The attack that `train` applies to each batch before it learns from it: PGD, from a random start.

    The defaults are the paper's for Planes. To make a model robust, choose the rule "pgd".

    Args:
        rule: How a step is taken under L2; under L∞ all three rules are the same. "pgd" takes a full step along the
            gradient. "cleverhans" shortens the step where the gradient is tiny, as that library does, and so stalls on
            confident networks. "sign" steps along the gradient's sign.
        eps, norm: The length of the largest change allowed, and the norm that measures it: 2 or "inf".
        steps, step_size: The number of steps and the length of each. By default they add up to 1.5·eps, as the paper's
            do, but no step is longer than `eps`.
        backend: "codim", or "cleverhans" to run that library's own code.
        precision: With "auto", the attack runs in bfloat16 on hardware that has it. The weights' update never does.
        compiled: Whether to pass the attacked model through `torch.compile` on a GPU, which long runs repay.
    """

    rule: StepRule = "cleverhans"
    eps: float = 1.0
    norm: NormLike = 2
    steps: int = 30
    step_size: float | None = None
    backend: Backend = "codim"
    precision: Literal["float32", "auto"] = "float32"
    compiled: bool = False

    def __post_init__(self) -> None:
        if self.rule not in ("pgd", "cleverhans", "sign"):
            raise ValueError(f'rule must be "pgd", "cleverhans" or "sign", not {self.rule!r}')
        if not (self.eps >= 0 and self.steps >= 1 and (self.step_size is None or self.step_size > 0)):
            raise ValueError("an adversary needs eps ≥ 0, steps ≥ 1 and step_size > 0")
        if self.backend == "cleverhans" and self.rule == "pgd" and as_norm(self.norm) == 2:
            raise ValueError('cleverhans has no sound L2 step: use the rule "cleverhans" or "sign" with it')
        if falls_short(self.eps, self.steps, self.step_size) and self.rule != "sign":
            warnings.warn(f"{self.steps} steps of {self.step_size} cannot reach eps = {self.eps}", stacklevel=3)

    def against(self, network: Network, batch: Tensor, threat: Threat | None = None) -> Opponent:
        """An opponent of the network's current weights, on batches like `batch`. A `threat` has this norm."""
        step_size = float(self.step_size or min(1, 1.5 / self.steps) * self.eps)
        ascent = Ascent(threat or Threat(as_norm(self.norm)), self.steps, step_size, self.rule)
        own = self.backend == "codim"
        shallow = network.structure(batch).shallow is not None  # its engines beat bfloat16
        halve = own and not shallow and self.precision == "auto" and has_bfloat16(batch.device)
        engine = fast_engine(network, batch, ascent) if own and not halve else None
        if engine is None:
            copied = halve or self.compiled or not own or is_own(network.model)
            engine = (
                self._frozen_copy_engine(network.model, batch, halve) if copied else _in_place_engine(network, batch)
            )
        return Opponent(engine, ascent, float(self.eps), self.backend)

    def _frozen_copy_engine(self, model: nn.Module, batch: Tensor, halve: bool) -> Engine:
        """Attack a copy, which spares each step a cast of the weights, and the model a change of mode."""
        frozen = copy.deepcopy(model).requires_grad_(False)
        set_mode(frozen, False)
        if halve:
            frozen.bfloat16()
        forward: Callable[[Tensor], Tensor] = (lambda x: frozen(x.bfloat16()).float()) if halve else frozen
        if not Network(frozen).structure(batch).plain:
            forward = _differentiable_logits(Network(frozen), batch)
        if self.compiled and batch.is_cuda:
            forward = torch.compile(forward, dynamic=False)
        logits = Logits(forward, checked=False)
        engine = partial(ascend if self.backend == "codim" else ascend_cleverhans, logits)
        pairs = list(zip(frozen.state_dict().values(), model.state_dict().values(), strict=True))

        def refresh_and_attack(*arguments: Any) -> AscentResult:
            for target, source in pairs:
                target.copy_(source)
            return engine(*arguments)

        return refresh_and_attack


def _differentiable_logits(network: Network, batch: Tensor) -> Callable[[Tensor], Tensor]:
    """The model's logits, once it is sure that an adversary can climb them."""
    with network.evaluating():
        reader, points = network.new_probe(batch, repeatable=False), batch[:8].clone().requires_grad_()
        if not (logits := reader(points)).requires_grad:
            raise UserError("the model passes no gradient to its input, so an adversary could not move any point")
        lead = lead_of(two_columns(logits), batch.new_zeros(len(points)).long())
        (gradient,) = torch.autograd.grad(lead.sum(), points)
        if not gradient.any():
            warnings.warn("the model's gradient is 0 on its first points: the adversary could not move", stacklevel=2)
    return reader


def _in_place_engine(network: Network, batch: Tensor) -> Engine:
    """Attack a user's model itself, which may be too large or too odd to copy."""
    reader = _differentiable_logits(network, batch)

    def attack(*arguments: Any) -> AscentResult:
        with evaluation_mode(network.model):
            return ascend(Logits(reader, checked=False), *arguments)

    return attack


class FusedStep(Protocol):
    """Both the attack and the update, by one engine."""

    def draw(self, rng: np.random.Generator, x: Tensor) -> Tensor:
        """The random start."""

    def __call__(self, x: Tensor, y: Tensor, noise: Tensor, rate: float, strength: float) -> float:
        """Take one step, and return the attacked batch's loss before it."""


@dataclass
class Opponent:
    engine: Engine
    ascent: Ascent
    eps: float
    backend: Backend
    fused: FusedStep | None = None

    def draw(self, rng: np.random.Generator, x: Tensor) -> Tensor:
        """The random start, which a CUDA graph has to be given."""
        return self.fused.draw(rng, x) if self.fused else cube_noise(rng, x)

    def fused_with(self, learner: Learner, batches: Batches) -> FusedStep | None:
        """One function for both the attack and the update, where an engine has one."""
        if isinstance(learner, AutogradLearner):  # which spares it Numba's import
            return None
        from codim.engines.row_space import RowSpaceStep
        from codim.engines.updates import ArrayLearner

        if isinstance(learner, ArrayLearner) and RowSpaceStep.fits(self.engine, learner):
            self.fused = RowSpaceStep(learner, self.ascent, self.eps, used_columns(batches))
        return self.fused

    def perturb(self, x: Tensor, y: Tensor, noise: Tensor, strength: Scalar) -> Tensor:
        """The adversarial batch, within the share `strength` of the budget."""
        whole = isinstance(strength, float) and strength == 1
        ascent = self.ascent if whole else replace(self.ascent, step_size=self.ascent.step_size * strength)
        return self.engine(x, y, [self.eps * strength], ascent, noise).points[0]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is tens of times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
