"""The adversary that training plays against."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from codim.attacks.ascent import Ascent, Engine, Perturbed, StepRule, ascend
from codim.attacks.balls import cube_noise
from codim.attacks.reference import Backend, ascend_cleverhans
from codim.engines.choice import fast_engine
from codim.geometry.norms import NormLike, as_norm
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Network
from codim.models.logits import Logits
from codim.runtime import Scalar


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

    def against(self, network: Network, batch: Tensor, bounds: Bounds) -> "Opponent":
        """Attacks the network's current weights, on batches like `batch`."""
        ascent = Ascent(Threat.around(batch, self.norm, bounds), self.steps, self.step_size, self.rule)
        own = self.backend == "codim"
        shallow = network.structure(batch).shallow is not None  # its engines beat bfloat16
        halve = own and not shallow and self.precision == "auto" and has_bfloat16(batch.device)
        engine = fast_engine(network, batch, ascent) if own and not halve else None
        return Opponent(engine or self._through_frozen_copy(network.model, batch.device, halve), ascent, self.eps)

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


class Opponent(NamedTuple):
    engine: Engine
    ascent: Ascent
    eps: float

    def draw(self, rng: np.random.Generator, x: Tensor) -> Tensor:
        """The random start, which a CUDA graph has to be given."""
        return cube_noise(rng, x)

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
