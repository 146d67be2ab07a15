"""Save a training run between epochs, and take it up again."""

import time
from pathlib import Path

import torch
from torch import Tensor

from codim import store
from codim.errors import UserError
from codim.progress import logger

SAVE_INTERVAL = 10.0  # seconds; quicker runs are cheaper to repeat than to save


class Checkpoint:
    """`state` holds the live tensors of the model and optimiser; `run` describes the run. No path: no-op."""

    def __init__(self, path: Path | None, state: dict[str, Tensor], run: str) -> None:
        self.path, self.state, self.run = path, state, run
        self.saved_at = time.monotonic()

    def restore(self) -> list[float]:
        """Load the last save, if there is one, and return the losses of the epochs that it had done."""
        if self.path is None or not self.path.exists():
            return []
        with store.open_file(self.path, "checkpoint") as file:
            if file.attrs["run"] != self.run:
                raise UserError(f"{self.path} belongs to a run with other settings: name another file.")
            for name, tensor in self.state.items():
                tensor.copy_(torch.from_numpy(file[name][...]))
            logger.info("resuming after epoch %d", len(file["losses"]))
            return list(file["losses"][...].tolist())

    def save(self, losses: list[float]) -> None:
        if self.path is None or time.monotonic() - self.saved_at < SAVE_INTERVAL:
            return
        with store.create(self.path, "checkpoint", {}) as file:
            file.attrs["run"] = self.run
            store.write_arrays(file, {name: tensor.cpu().numpy() for name, tensor in self.state.items()})
            file["losses"] = losses
        self.saved_at = time.monotonic()
