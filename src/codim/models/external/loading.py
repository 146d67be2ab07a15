"""Load a user's own model, from a file or from a function that builds it."""

import importlib
import pickle
import random
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.export.passes import move_to_device_pass

from codim.cache.digests import file_of
from codim.cache.watch import Watch, forget_edited_modules, is_users
from codim.errors import UserError, explain_failures, summary_of
from codim.models.external import MODEL_SUFFIXES, PICKLE_SUFFIXES, is_model_file
from codim.models.external.onnx import from_onnx
from codim.models.external.weights import load_weights
from codim.runtime import seeded_torch

_TRUSTED_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.")
_TRUSTED_TYPES = ("collections.OrderedDict", "collections.defaultdict", "numpy.dtype")
_TRUSTED_FUNCTION = "sklearn.utils.validation.check_array"  # trees with categories pass their numbers through it
_OTHER_VERSION = (
    "Unless the file is damaged, another version of its library saved it. Install that version, or fit the model again."
)


def read_pickle(path: Path) -> Any:
    if path.suffix.lower() != ".joblib" and not find_spec("joblib"):
        return pickle.loads(path.read_bytes())
    import joblib  # it reads plain pickles too, and its own files often end in .pkl

    try:
        return joblib.load(path)
    except AttributeError as error:
        if "__main__" not in str(error):
            raise
        raise UserError(
            f"{path} needs code from the script or notebook that saved it ({error}). Move that code into a module in "
            "the working folder, import it from there, and save the model again."
        ) from None


def read_skops(path: Path) -> Any:
    """Read a skops file, building only what skops trusts and the three libraries' own classes."""
    import skops.io

    unknown = skops.io.get_untrusted_types(file=path)
    if untrusted := [name for name in unknown if not _is_trusted(name)]:
        raise UserError(
            f"{path} refers to {', '.join(untrusted)}, and loading it could run that code. If you trust the file, "
            f"give a function that returns skops.io.load(path, trusted={unknown})."
        )
    return skops.io.load(path, trusted=unknown)


def _is_trusted(name: str) -> bool:
    if not name.startswith(_TRUSTED_LIBRARIES):
        return name in _TRUSTED_TYPES
    found = resolve_name(":".join(name.rsplit(".", 1)))
    return name == _TRUSTED_FUNCTION or (isinstance(found, type) and found.__module__.startswith(_TRUSTED_LIBRARIES))


def read_xgboost(path: Path) -> Any:
    import xgboost

    if b"learner" not in (content := bytearray(path.read_bytes())):
        raise UserError(f"{path} is not an XGBoost model. Save one with model.save_model(path).")
    booster = xgboost.Booster(model_file=content)
    if "classifier" not in (booster.attr("scikit_learn") or ""):
        return booster
    # After early stopping, a classifier predicts with its best round, and its booster with all of them.
    classifier = xgboost.XGBClassifier()
    classifier.load_model(content)
    return classifier


def read_lightgbm(path: Path) -> Any:
    import lightgbm

    # LightGBM ends the process on a file that is cut short, or whose line ends were changed.
    text = path.read_text("utf-8-sig", "replace")
    if not text.startswith("tree\n") or "\nend of trees" not in text:
        raise UserError(f"{path} is not a whole LightGBM model. Save one with booster.save_model(path).")
    return lightgbm.Booster(model_str=text)


LOADERS = {".skops": read_skops, ".json": read_xgboost, ".ubj": read_xgboost, ".txt": read_lightgbm}
LOADERS |= dict.fromkeys(PICKLE_SUFFIXES, read_pickle)


def read_estimator(path: Path) -> Any:
    """The classifier in a file whose name ends as one of the `LOADERS` does."""
    with explain_failures(f"loading {path} raised", _OTHER_VERSION):
        return checked_model(LOADERS["." + path.name.lower().rpartition(".")[2]](path), path)


def checked_model(loaded: Any, source: Path | str) -> Any:
    if isinstance(loaded, type) or not callable(getattr(loaded, "predict", loaded)):
        raise UserError(f"{source} gave a {type(loaded).__name__}, which is no torch module and has no `predict`.")
    return loaded


_EXPORT = (
    "Export it with torch.export.save(torch.export.export(model.eval(), (batch,), "
    'dynamic_shapes=[{0: torch.export.Dim("batch")}]), path), on a batch of at least two rows.'
)
_CARD = re.compile(rb'\{"type": "(?:cuda|mps|xpu)", "index": \w+\}')
_WITH_A_MODE = ("dropout", "batch_norm", "rrelu", "attention", "lstm", "gru", "rnn")


def read_export(path: Path, device: torch.device | str | None = None) -> nn.Module:
    try:
        with zipfile.ZipFile(path) as archive:  # torch would log a traceback for each way that it tries
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise ValueError("torch.save or TorchScript wrote it")
            is_staying = device is None and torch.cuda.is_available()
            program = torch.export.load(path if is_staying else _for_processor(archive) or path)
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"{path} is not a torch.export file ({summary_of(error)}). {_EXPORT}") from None
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise UserError(f"{path} takes {len(inputs)} inputs, but codim has only the features to give it.")
    for graph in (each for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)):
        if node := next((node for node in graph.graph.nodes if _is_training(node, graph)), None):
            raise UserError(f"{path} was exported in training mode, which {node.target} keeps for good. {_EXPORT}")
    if device is not None:  # `Module.to` would miss the devices that are written into the graph
        program = move_to_device_pass(program, str(device))
    return program.module()


def _for_processor(archive: zipfile.ZipFile) -> BytesIO | None:
    """A copy that names no GPU, if the archive names one. Torch loads an export only on the card that made it."""
    names = archive.namelist()
    if not any(_CARD.search(archive.read(name)) for name in names if name.endswith(".json")):
        return None
    with zipfile.ZipFile(copy := BytesIO(), "w") as moved:
        for name in names:
            content = archive.read(name)
            if name.endswith(".json"):
                content = _CARD.sub(b'{"type": "cpu", "index": null}', content)
            elif content.startswith(b"PK") and zipfile.is_zipfile(BytesIO(content)):  # pickled tensors
                torch.save(torch.load(BytesIO(content), "cpu", weights_only=False), pickled := BytesIO())
                content = pickled.getvalue()
            moved.writestr(name, content)
    copy.seek(0)
    return copy


def _is_training(node: fx.Node, graph: nn.Module) -> bool:
    """Whether `node` draws random numbers or uses the batch's statistics, as it would not in evaluation mode."""
    if node.op != "call_function" or not any(word in str(node.target) for word in _WITH_A_MODE):
        return False
    named = node.normalized_arguments(graph, normalize_to_only_use_kwargs=True)
    given = named.kwargs if named else {}
    if "batch_norm" in str(node.target) and given.get("running_mean") is None:
        return False  # instance norm decomposes to this
    is_on = given.get("train") or given.get("training") or given.get("dropout_p")
    return bool(is_on and given.get("p", given.get("dropout", 1)))


def load_model(model: Path | str, weights: Path | str | None = None, device: torch.device | str | None = None) -> Any:
    """Load a classifier from a file, or build it with a function of yours.

    Functions, pickles and .pt2 files run code, as an import does, so load only those that you trust.

    Args:
        model: A model's file, or a function of no arguments, written as `net.py:build` or `package.module:build`.
        weights: A file with a state dict, for the torch module that the function returns. No code in it is run.
        device: The device to move a torch module to.
    """
    if not is_model_file(model):
        loaded = checked_model(_build(str(model)), model)
    elif weights is not None:
        raise UserError(f"weights need a model given as module:function, and {model} holds its own.")
    elif not (path := Path(model).expanduser()).is_file():
        raise UserError(f"there is no file {path}")
    elif path.name.lower().endswith(tuple(LOADERS)):
        loaded = read_estimator(path)
    else:
        with explain_failures(f"loading {path} raised"):
            if path.name.lower().endswith(".pt2"):
                return read_export(path, device)
            loaded = from_onnx(path)
    if weights is not None:
        if not isinstance(loaded, nn.Module):
            raise UserError(f"weights need a torch module, and {model} gave a {type(loaded).__name__}.")
        load_weights(loaded, weights)
    return loaded.to(device) if isinstance(loaded, nn.Module) and device is not None else loaded


def _build(place: str) -> Any:
    folder, _, name = place.rpartition("/")
    module, _, function = name.partition(":")
    if not (module and function):
        raise UserError(
            f"the model {place} is neither module:function nor a file of a kind that codim loads "
            f"({', '.join(MODEL_SUFFIXES)}). A state dict goes in `weights`, beside a function that builds its network."
        )
    if folder or module.endswith(".py"):
        module = module.removesuffix(".py")
        _import_from(Path(folder).expanduser().absolute(), module)
    forget_edited_modules()
    watched = nullcontext() if Watch.active() else Watch().imports()
    with explain_failures(f"calling {name}() raised"), _global_seed(), watched:
        return getattr(importlib.import_module(module), function)()


def _import_from(folder: Path, module: str) -> None:
    if (file := file_of(folder, module)) is None:
        raise UserError(f"there is no module {module} in {folder}")
    sys.path.insert(0, str(folder))
    known = getattr(sys.modules.get(module), "__file__", None)
    if known and Path(known).resolve() != file.resolve():  # Python would hand back the one that it has
        if not is_users(known):
            raise UserError(f"{file} has the name of the module {known}. Rename it.")
        del sys.modules[module]


@contextmanager
def _global_seed() -> Iterator[None]:
    """Seed the global generators, from which networks and estimators draw unless they are given a seed."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    random.seed(0)
    try:
        with seeded_torch(0):
            yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
