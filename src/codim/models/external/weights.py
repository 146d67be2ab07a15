"""A user's own weights."""

import pickle
import re
from argparse import Namespace
from collections.abc import Hashable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from codim.errors import UserError, summary_of

State = dict[str, Any]

_ADVICE = "Save it with torch.save(model.state_dict(), path)."
_COUNTER = "num_batches_tracked"  # it plays no part in evaluation, and old files lack it
_LOSSES = ("criterion.", "loss.", "loss_fn.", "loss_func.", "loss_function.")  # saved beside a Lightning model


def load_weights(model: nn.Module, path: Path | str) -> None:
    """Load the one state dict in a file that fits `model`, running no code from the file.

    Its names may differ from the model's by a prefix.
    """
    own = model.state_dict(keep_vars=True)
    if not (states := dict(_states_in(_read(Path(path).expanduser()), ""))):
        raise UserError(f"{path} is not a plain state dict, and holds none. {_ADVICE}")
    fitting = {place: fitted for place, state in states.items() if (fitted := _match_state(state, own))}
    if not fitting:
        raise UserError(f"{path} does not fit the network: {_misfit(max(states.values(), key=len), own)}")
    first, *others = fitting.values()
    if not all(_are_equal(value, other.get(name)) for other in others for name, value in first.items()):
        raise UserError(
            f"{path} holds several sets of weights that fit the network: {', '.join(fitting)}. Save the one to study "
            f"alone, as in torch.save(checkpoint{next(iter(fitting))}, path)."
        )
    model.load_state_dict(first, strict=False)


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_plain_data()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds more than tensors, and loading it could run code. {_ADVICE}") from None
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"{path} cannot be read as weights ({summary_of(error)}). {_ADVICE}") from None


def _plain_data() -> list[Any]:
    """What training scripts save beside the weights: their arguments, paths, and NumPy's numbers."""
    makers: list[Any] = [each.__reduce__()[0] for each in (np.empty(0), np.float64(0))]
    of_numpy_1 = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    numbers = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    wanted = [Namespace, PosixPath, np.ndarray, np.dtype, *makers, *of_numpy_1, *numbers]
    return [each for each in wanted if each not in torch.serialization.get_safe_globals()]  # the caller's own stay


def _states_in(content: Any, place: str) -> Iterator[tuple[str, State]]:
    """Each mapping from names to tensors, at any depth, and the subscripts that lead to it."""
    if isinstance(content, Mapping):
        if any(isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items()):
            yield place, {name: value for name, value in content.items() if isinstance(name, str)}
        for key, value in content.items():
            yield from _states_in(value, f"{place}[{key!r}]")
    elif isinstance(content, list | tuple):
        yield from _states_in(dict(enumerate(content)), place)


def _match_state(state: State, own: State) -> State | None:
    """Rename `state` to the model's own names, if it gives each of the model's tensors and no other."""
    state, needed = _weights_in(state, own), _weights_in(own, own)
    for names in _pairings(state, needed) if state and needed else ():
        fitted = {name: state[source] for source, name in names.items() if name in needed}
        given = {id(needed[name]) for name in fitted}  # safetensors keeps one name of weights that are tied
        whole = len(fitted) == len(state) and given >= set(map(id, needed.values()))
        if whole and all(_shape(needed[name]) in (None, _shape(value)) for name, value in fitted.items()):
            return fitted
    return None


def _weights_in(state: State, own: State) -> State:
    return {
        name: value
        for name, value in state.items()
        if name in own or (isinstance(value, Tensor) and not name.startswith(_LOSSES))
        if not name.endswith(_COUNTER)
    }


def _pairings(state: State, own: State) -> Iterator[dict[str, str]]:
    """Yield the ways to give the file's names the model's: as they are, and without the prefixes."""
    yield {name: name for name in state}
    (their_stem, theirs), (our_stem, ours) = _without_prefix(state), _without_prefix(own)
    if their_stem.endswith(our_stem) or our_stem.endswith(their_stem):  # fc1 and fc2 need not be layer1 and layer2
        yield _pair_names(theirs, ours)


def _pair_names(theirs: Mapping[str, Hashable], ours: Mapping[str, Hashable]) -> dict[str, str]:
    """Pair the names that have the same mark, if no mark is on two names of one side."""
    by_mark = {mark: name for name, mark in ours.items()}
    if len(by_mark) < len(ours) or len(set(theirs.values())) < len(theirs):
        return {}
    return {name: by_mark[mark] for name, mark in theirs.items() if mark in by_mark}


def _without_prefix(state: State) -> tuple[str, dict[str, str]]:
    """What all names begin with, from its last dot on, and the rest of each name."""
    names = {name: name.replace("_orig_mod.", "") for name in state}  # torch.compile may wrap any layer
    letters = map(set, zip(*names.values(), strict=False))
    shared = "".join(same.pop() for same in takewhile(lambda found: len(found) == 1, letters))
    return re.split("[./]", shared)[-1], {name: plain.removeprefix(shared) for name, plain in names.items()}


def _shape(value: Any) -> tuple[int, ...] | None:
    return tuple(value.shape) if isinstance(value, Tensor) and not nn.parameter.is_lazy(value) else None


def _are_equal(value: Any, other: Any) -> bool:
    return not isinstance(value, Tensor) or (isinstance(other, Tensor) and torch.equal(value, other))


def _misfit(state: State, own: State) -> str:
    theirs, ours = (
        [f".{name} {_shape(value)}" for name, value in _weights_in(side, own).items()] for side in (state, own)
    )
    only = [
        [one[1:] for one in side if not any(one.endswith(other) or other.endswith(one) for other in others)]
        for side, others in ((theirs, ours), (ours, theirs))
    ]
    faults = [
        f"only the {owner} has {', '.join(names[:4])}" + (f" and {len(names) - 4} more" if len(names) > 4 else "")
        for owner, names in zip(("file", "network"), only, strict=True)
        if names
    ]
    return (
        f"{'; '.join(faults) or 'their names differ'}. Layers are matched only by name, so name them as the file does."
    )
