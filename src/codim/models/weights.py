"""A user's own weights."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from codim.errors import UserError

_ADVICE = "Save it with torch.save(model.state_dict(), path)."


def load_weights(model: nn.Module, path: Path | str) -> None:
    """Load a state dict, running no code from the file. Other layer names will do where shapes tell them apart."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds more than tensors, and loading it could run code. {_ADVICE}") from None
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"{path} cannot be read as a PyTorch file ({error}). {_ADVICE}") from None
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise UserError(f"{path} is not a plain state dict. {_ADVICE}")
    own = model.state_dict()
    if state.keys() != own.keys() and len(state) == len(own):
        # A wrapper adds a prefix. Failing that, order decides, where no two layers could be mixed up.
        unwrapped = {name.partition(".")[2]: value for name, value in state.items()}
        shapes = [value.shape for value in own.values() if value.ndim > 1]
        if unwrapped.keys() == own.keys():
            state = unwrapped
        elif len(set(shapes)) == len(shapes):
            state = dict(zip(own, state.values(), strict=True))
    found, needed = ({name: tuple(value.shape) for name, value in each.items()} for each in (state, own))
    if found != needed:
        raise UserError(f"{path} does not fit the network: it has the shapes {found}, not {needed}.")
    model.load_state_dict(state)
