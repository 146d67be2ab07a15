"""Faults that the user can mend, and their messages."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Its message names the cause and the remedy, so the workflow shows it without a traceback."""


class NonFiniteScores(ValueError):
    """A model returned NaN or infinite scores."""


_EXTRAS = {
    "sklearn": {"sklearn": "scikit-learn", "skops": "skops", "joblib": "joblib"},
    "trees": {"xgboost": "xgboost", "lightgbm": "lightgbm"},
    "onnx": {"onnx": "onnx", "onnxruntime": "onnxruntime", "onnx2fx": "onnx2fx"},
}


@contextmanager
def explain_failures(what: str, advice: str = "") -> Iterator[None]:
    """Turn any error into a `UserError` that begins with `what`: damaged files and users' code raise anything."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        for extra, packages in _EXTRAS.items():
            if isinstance(error, ModuleNotFoundError) and error.name in packages:
                raise UserError(
                    f"the model needs {packages[error.name]}, which is not installed. Run `pip install '.[{extra}]'` "
                    f"in codim's clone, or `pip install {' '.join(packages.values())}`."
                ) from None
        raise UserError(f"{what} {type(error).__name__}: {summary_of(error)}\n{advice}".rstrip()) from error


def summary_of(error: Exception) -> str:
    """The error's message on one line, without the native stack that some libraries add."""
    return " ".join(str(error).partition("Stack trace:")[0].split())[:400]
