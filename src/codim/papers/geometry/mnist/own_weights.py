"""A user's own weights for Madry's network."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

from codim.datasets.dataset import Dataset
from codim.models.external.weights import load_weights
from codim.training.loop import training_status


def adopt(model: nn.Module, dataset: Dataset, *, weights: Path, **_: Any) -> Iterator[dict[str, Any]]:
    """Load the user's weights in place of training."""
    load_weights(model, weights)
    yield training_status(model, dataset)
