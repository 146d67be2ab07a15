"""Load a user's own model, and make sure that it suits their data."""

import importlib
import math
import sys
import zipfile
from contextlib import nullcontext
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.weights import load_weights
from codim.runtime import seeded_torch
from codim.watch import Watch

_EXPORT = (
    "Export it with torch.export.save(torch.export.export(model.eval(), (batch,), "
    'dynamic_shapes=[{0: torch.export.Dim("batch")}]), path), on a batch of at least two rows.'
)


def load_model(model: Path | str, weights: Path | str | None = None) -> nn.Module:
    """A .pt2 export, or what `[folder/]module:function` returns, with the state dict `weights` if given.

    Both kinds run code from their files, as an import does. `weights` never does.
    """
    if str(model).lower().endswith(".pt2"):
        return _load_export(Path(model))
    folder, _, name = str(model).rpartition("/")
    module, _, function = name.partition(":")
    if folder:
        sys.path.insert(0, str(Path(folder).absolute()))
    try:
        with seeded_torch(0), nullcontext() if Watch.active() else Watch().imports():
            network = getattr(importlib.import_module(module.removesuffix(".py")), function)()
    except Exception as error:  # the user's code may raise anything
        raise UserError(f"calling {name}() raised {type(error).__name__}: {error}") from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{name}() returned a {type(network).__name__}, not a torch.nn.Module.")
    if weights is not None:
        load_weights(network, weights)
    return network


def _load_export(path: Path) -> nn.Module:
    try:
        with zipfile.ZipFile(path) as archive:  # torch would log a traceback for each way that it tries
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise ValueError("torch.save or TorchScript wrote it")
        program = torch.export.load(path)
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"{path} is not a torch.export file ({error}). {_EXPORT}") from None
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise UserError(f"{path} takes {len(inputs)} inputs, but a study has only the features to give it.")
    if isinstance(rows := inputs[0].meta["val"].shape[0], int):
        raise UserError(f"{path} was exported for a fixed batch of {rows} rows. {_EXPORT}")
    return program.module()


class _Adapted(nn.Module):
    """Gives the model its rows in the shape that it takes, and in the data's own units."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], units: tuple[list, list] | None) -> None:
        super().__init__()
        self.model, self.shape = model, shape
        self.units: Tensor | None
        self.register_buffer("units", units and torch.tensor(units))

    def forward(self, x: Tensor) -> Tensor:
        if self.units is not None:
            x = x.flatten(1) * self.units[1] + self.units[0]
        return self.model(x.reshape(len(x), *self.shape).clone())  # it may normalise them in place


def adapt_model(model: nn.Module, x: NDArray, classes: int, units: tuple[list, list] | None = None) -> nn.Module:
    """`model` as a function of rows like `x` (n, ...), or an error that says why it does not suit them.

    It may take the rows as they are, with a channel axis of 1, or flat. `units` is the (centre, spread) that
    standardised them.
    """
    own, probe = x.shape[1:], x[torch.linspace(0, len(x) - 1, 7).long().numpy()]
    faults = []
    for shape in dict.fromkeys([own, (1, *own), (math.prod(own),)] if len(own) == 2 else [own, (math.prod(own),)]):
        adapted = _Adapted(model, shape, units).requires_grad_(False)
        try:
            logits, again = Network(adapted).scores(probe), Network(adapted).scores(probe[:3])
            break
        except Exception as error:  # the user's code may raise anything
            faults.append(f"rows of shape {shape} gave “{str(error).strip().partition(chr(10))[0]}”")
    else:
        raise UserError(f"the model does not take this data: {'; '.join(faults)}. --shape reshapes the rows.")
    if logits.shape[1] != classes:
        raise UserError(
            f"the model scores {logits.shape[1]} classes, but the data has {classes}. "
            "If it knows more classes than the data holds, list all of them in its order with --classes."
        )
    if (logits[:3] - again).abs().max() > 1e-3 * logits.abs().max():
        raise UserError(
            "the model's answer for a row changes with the batch or from call to call, as with dropout or "
            "batch norm in training mode. Call model.eval() before exporting it."
        )
    return adapted
