"""Models that others made. Planning reads the kinds of their files here, so this module imports nothing heavy."""

from pathlib import Path

PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle")
MODEL_SUFFIXES = (".pt2", ".onnx", ".skops", *PICKLE_SUFFIXES, ".json", ".ubj", ".txt")


def is_model_file(model: Path | str) -> bool:
    """Whether `model` names a file that holds a whole model, and not a function."""
    return str(model).lower().endswith(MODEL_SUFFIXES)
