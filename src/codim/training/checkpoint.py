"""Save a training run between epochs, and take it up again."""

import glob
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn

from codim.cache import store
from codim.cache.fingerprints import visible_fingerprint
from codim.errors import UserError
from codim.progress import logger

SAVE_INTERVAL = 10.0  # seconds; quicker runs are cheaper to repeat than to save


class Checkpoint:
    """A run's saved `state`: the live tensors of the model and optimiser. Without a path, it does nothing.

    `run` describes the settings, and `subject` is the model, the loss and the batches.
    """

    def __init__(self, path: Path | None, state: dict[str, Tensor], run: str, subject: tuple[Any, Any, Any]) -> None:
        self.path, self.state, self.run, (self.model, loss, self.batches) = path, state, run, subject
        self.loss = visible_fingerprint(loss) if path else ""  # now, since a loss may count its calls
        self.saved_at = time.monotonic()

    def restore(self) -> list[float]:
        """Load the last save, if there is one, and return the losses of the epochs that it had done."""
        if self.path is None or not self.path.exists():
            return []
        with _open(self.path, self.run) as file:
            subject = file.attrs.get("subject")
        if subject is None:
            logger.warning("%s does not say which data it was trained on, so training starts again", self.path)
            return []
        if subject != self._fingerprint:
            raise UserError(f"{self.path} belongs to a run with other data, layers or loss: name another file.")
        losses = _read(self.path, self.state, self.run)
        logger.info("resuming after epoch %d", len(losses))
        return losses

    def save(self, losses: list[float]) -> None:
        if self.path is None or time.monotonic() - self.saved_at < SAVE_INTERVAL:
            return
        _write(self.path, self.state, losses, run=self.run, subject=self._fingerprint)
        self.saved_at = time.monotonic()

    @cached_property
    def _fingerprint(self) -> str:
        tensors = [(name, tensor.shape, tensor.dtype) for name, tensor in self.state.items()]
        layers = re.sub(r" at 0x[^>]+", "", repr((self.model, tensors)))
        return visible_fingerprint([layers, self.loss, vars(self.batches)])


class Snapshots:
    """The model after each of `epochs`, kept beside `checkpoint` so that a resumed run can show it again.

    Each has its own file, written once: in the checkpoint, they would be written again at every save.
    """

    def __init__(self, checkpoint: Path | None, model: nn.Module, epochs: Iterable[int], run: str) -> None:
        self.model, self.run = model, run
        self.paths: dict[int, Path] = {}
        self.resumed_after = 0
        if checkpoint is None:
            return
        self.paths = {epoch: Path(f"{checkpoint}.epoch{epoch}") for epoch in epochs}
        if checkpoint.exists():
            with store.open_file(checkpoint, "checkpoint") as file:
                self.resumed_after = len(file["losses"])
        for epoch, path in self.paths.items():
            if epoch <= self.resumed_after and not path.exists():
                raise UserError(f"{checkpoint} cannot be resumed without {path.name}. Delete it and run again.")

    @contextmanager
    def at(self, epoch: int) -> Iterator[None]:
        """Put the model, within the block, as `epoch` left it, even if the run resumed from a later one."""
        state = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        if epoch > self.resumed_after:
            if epoch in self.paths:
                _write(self.paths[epoch], state, [], run=self.run)
            yield
            return
        latest = {name: tensor.clone() for name, tensor in state.items()}
        try:
            _read(self.paths[epoch], state, self.run)
            self.model.eval()
            yield
        finally:
            for name, tensor in state.items():
                tensor.copy_(latest[name])


def remove_checkpoint(path: Path) -> None:
    """Remove a checkpoint and then its snapshots, so that an interruption leaves no checkpoint without them."""
    path.unlink(missing_ok=True)
    for snapshot in path.parent.glob(f"{glob.escape(path.name)}.epoch*"):
        if store.wrote(snapshot):
            snapshot.unlink()


def _open(path: Path, run: str) -> h5py.File:
    file = store.open_file(path, "checkpoint", remedy="Name another file, or delete it to start again.")
    if file.attrs["run"] != run:
        file.close()
        raise UserError(f"{path} belongs to a run with other settings: name another file.")
    return file


def _read(path: Path, state: dict[str, Tensor], run: str) -> list[float]:
    with _open(path, run) as file:
        for name, tensor in state.items():
            tensor.copy_(torch.from_numpy(file[name][...]))
        return list(file["losses"][...].tolist())


def _write(path: Path, state: dict[str, Tensor], losses: list[float], **described: str) -> None:
    with store.create(path, "checkpoint", {}) as file:
        file.attrs.update(described)
        store.write_arrays(file, {name: tensor.cpu().numpy() for name, tensor in state.items()})
        file["losses"] = losses
