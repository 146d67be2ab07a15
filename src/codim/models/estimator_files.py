"""Read the files that scikit-learn, XGBoost and LightGBM models are saved in."""

import pickle
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from codim.errors import UserError
from codim.models.extras import explain_failures
from codim.models.formats import PICKLE_SUFFIXES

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
