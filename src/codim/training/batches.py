"""Where training's batches come from."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Batches(Protocol):
    """A stored training set, or a stream of fresh samples."""

    def __len__(self) -> int:
        """Points in an epoch."""

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch's points and labels, on the model's device. `rng` is the only source of chance."""


class Shuffled:
    """A stored training set, in a new order each epoch."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.from_numpy(rng.permutation(len(self.x))).to(self.x.device)
        for rows in order.split(batch_size):
            yield self.x.index_select(0, rows), self.y.index_select(0, rows)


def used_columns(batches: Batches) -> NDArray | None:
    """The inputs that are not 0 in every point of a stored training set, or None for a stream."""
    return np.flatnonzero(batches.x.numpy().any(0)) if isinstance(batches, Shuffled) else None
