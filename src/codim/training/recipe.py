"""The settings of one training run."""

from dataclasses import dataclass
from typing import Literal

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class Recipe:
    """The optimiser and its settings for `train`. The defaults are the paper's for its small networks (appendix E).

    Args:
        optimizer: "adam", or "sgd" without momentum.
        learning_rate: The learning rate at the start.
        schedule: "constant" keeps that rate, and "linear" takes it down to 0. "step" divides it by 10 every 100 epochs,
            as the paper does with SGD.
        epochs, batch_size: The number of passes over the data, and of points in each update.
        max_steps: A number of updates after which training ends, even inside an epoch.
        weight_decay: The L2 penalty, as in `torch.optim.Adam` and `torch.optim.SGD`.
        ramp: The share of all updates over which the adversary's budget rises from 0 to its full size.
    """

    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = 0.1
    schedule: Literal["constant", "step", "linear"] = "constant"
    epochs: int = 250
    batch_size: int = 128
    max_steps: int | None = None
    weight_decay: float = 0.0
    ramp: float = 0.0

    def __post_init__(self) -> None:
        if self.optimizer not in ("adam", "sgd"):
            raise ValueError(f'optimizer must be "adam" or "sgd", not {self.optimizer!r}')
        if self.schedule not in ("constant", "step", "linear"):
            raise ValueError(f'schedule must be "constant", "step" or "linear", not {self.schedule!r}')
        for name in ("learning_rate", "epochs", "batch_size"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")

    def rate(self, epoch: int, done: float) -> float:
        """The learning rate in `epoch`, once the share `done` of all steps is taken."""
        decay = {"constant": 1.0, "step": 0.1 ** (epoch // 100), "linear": 1 - done}
        return self.learning_rate * decay[self.schedule]

    def strength(self, done: float) -> float:
        """The share of its budget that the adversary has."""
        return min(1.0, done / self.ramp) if self.ramp else 1.0
