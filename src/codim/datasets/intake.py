"""From a user's files to a dataset, with all that it takes to speak of it in the user's terms."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from codim import store
from codim.datasets.arrays import read_arrays
from codim.datasets.dataset import Dataset
from codim.datasets.labels import encode_labels
from codim.datasets.rows import Rows, check_size, folded, listed
from codim.datasets.table import read_table
from codim.errors import UserError

_ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
_OTHER_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".pkl", ".pt", ".mat", ".gz", ".zip", ".json")
_TEST_SHARE, _WANTED_TEST_ROWS, _LARGEST_TEST_SHARE = 0.2, 500, 1 / 3
_LARGEST_ROUNDING = 1e-3  # of a column's range
_LARGEST_VALUE = 1e15  # squares stay finite in float32


@dataclass(frozen=True)
class Description:
    """`places` has the training rows' places in their file, and then the test rows'.

    For standardised data, a row in its own units is x·`spread` + `centre`.
    """

    classes: list[str]
    places: list[str]
    columns: list[str] | None
    notes: list[str]
    was_split: bool
    centre: list[float] | None = None
    spread: list[float] | None = None

    def column(self, index: int) -> str:
        return self.columns[index] if self.columns else f"feature {index}"

    def write(self, file: h5py.File) -> None:
        file["description"] = json.dumps(asdict(self))

    @classmethod
    def read(cls, path: Path | str) -> "Description":
        with store.open_file(Path(path), "dataset") as file:
            return cls(**json.loads(file["description"][()]))


def read_data(
    data: Path | str,
    label: str | None = None,
    *,
    test: Path | str | None = None,
    bounds: Sequence[float] | None = None,
    standardize: bool = False,
    divide_by: float = 1.0,
    shape: Sequence[int] | None = None,
    classes: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    decimal: str = ".",
    encoding: str = "utf-8",
    seed: int = 0,
) -> tuple[Dataset, Description]:
    """Read, check and split a user's data. The keywords are `codim study`'s options."""

    def read(path: Path) -> list[Rows]:
        if path.is_dir() or path.suffix.lower() in _ARRAY_SUFFIXES:
            return read_arrays(path, label)
        if path.suffix.lower() in _OTHER_SUFFIXES:
            raise UserError(f"{path}: {path.suffix} files cannot be read. Save it as CSV, TSV, .npz or HDF5.")
        return [read_table(path, label, ignore=ignore, keep=keep, decimal=decimal, encoding=encoding)]

    parts = read(Path(data)) + (read(Path(test)) if test else [])
    ignored = {folded(name) for rows in parts for name in rows.ignored}
    if unknown := [name for name in ignore if folded(name) not in ignored]:
        raise UserError(f"--ignore names {listed(unknown)}, but {data} has no such column of features.")
    if len(parts) > 2:
        raise UserError(f"{data} and {test} hold more than one test set between them: give only one.")
    if parts[1:]:
        parts[1] = _as_test_rows(*parts)
    names, y = encode_labels(parts, classes)
    places, notes = (list(chain(*(getattr(rows, key) for rows in parts))) for key in ("places", "notes"))
    in_test = np.arange(len(y)) >= len(parts[0].x) if parts[1:] else stratified_split(y, seed)
    if not in_test.any():
        raise UserError(f"{data} has too few rows to split: each class needs at least two.")
    check_size(parts[0].path, (len(y), *parts[0].x.shape[1:]))
    order, count = np.argsort(in_test, kind="stable"), int((~in_test).sum())
    description = Description(names, [places[row] for row in order.tolist()], parts[0].columns, notes, not parts[1:])
    x = (np.concatenate([rows.x for rows in parts]) if parts[1:] else parts[0].x.take(order, 0)).reshape(len(y), -1)
    own_shape = parts[0].x.shape[1:]
    parts.clear()
    x, description = _as_float32(x, count, divide_by, standardize, description)
    if bounds is not None:
        _check_bounds(x, bounds, description)
    if shape is not None and math.prod(shape) != x.shape[1]:
        raise UserError(f"--shape {tuple(shape)} takes {math.prod(shape)} values, but a row has {x.shape[1]}.")
    x, y = x.reshape(len(x), *(shape or own_shape)), y[order]
    box = None if bounds is None else (float(np.float32(bounds[0])), float(np.float32(bounds[1])))
    return Dataset(x[:count], y[:count], x[count:], y[count:], box), description


def stratified_split(y: NDArray, seed: int = 0) -> NDArray[np.bool_]:
    """Which rows (n,) are for testing: a fifth of each class, or up to a third to have 500."""
    share = min(max(_TEST_SHARE, _WANTED_TEST_ROWS / len(y)), _LARGEST_TEST_SHARE)
    in_test, shuffled = np.zeros(len(y), bool), np.random.default_rng(seed).permutation(len(y))
    labels = y[shuffled]
    for label in np.unique(y):
        rows = shuffled.compress(labels == label)
        in_test[rows[: min(math.ceil(share * len(rows)), len(rows) - 1)]] = True
    return in_test


def _as_test_rows(train: Rows, test: Rows) -> Rows:
    """Tables' columns are matched by name."""
    x, notes = test.x, [f"Test file: {note}" for note in test.notes]
    if train.columns and test.columns:
        wanted, found = (list(map(folded, columns)) for columns in (train.columns, test.columns))
        if unshared := sorted(set(wanted) ^ set(found)):
            raise UserError(f"only one of {train.path} and {test.path} has the columns {listed(unshared)}.")
        if found != wanted:
            position = {name: index for index, name in enumerate(found)}
            x = x[:, [position[name] for name in wanted]]
            notes.append("The test file's columns are in another order, and were matched by name.")
    if x.shape[1:] != train.x.shape[1:]:
        raise UserError(f"{test.path} has test rows of shape {x.shape[1:]}, not {train.x.shape[1:]}.")
    return replace(test, x=x, notes=notes, places=[f"test {place}" for place in test.places])


def _as_float32(
    x: NDArray, training_rows: int, divide_by: float, standardize: bool, description: Description
) -> tuple[NDArray[np.float32], Description]:
    """Converts a few columns at a time, since a float64 copy of everything would double the memory."""
    result, centre, spread = np.empty(x.shape, np.float32), np.zeros(x.shape[1]), np.ones(x.shape[1])
    for first in range(0, x.shape[1], 64):
        columns = slice(first, first + 64)
        # NumPy reduces a few long columns much faster if each is contiguous.
        exact = np.divide(x[:, columns], divide_by, dtype=float, order="F" if x.shape[1] < 32 else "C")
        if standardize:
            training = exact[:training_rows]
            centre[columns] = training.mean(0)
            spread[columns] = np.where(np.ptp(training, axis=0) > 0, training.std(0), 1)
            exact = (exact - centre[columns]) / spread[columns]
        result[:, columns] = rounded = exact.clip(-_LARGEST_VALUE, _LARGEST_VALUE).astype(np.float32)
        error, extent = np.abs(rounded - exact).max(0), np.ptp(exact, axis=0)
        if (blurred := (error > _LARGEST_ROUNDING * extent) & (extent > 0)).any():
            raise UserError(
                f"column {description.column(first + int(blurred.argmax()))!r} does not fit the 32-bit "
                "floats that a study computes in. Subtract its offset, rescale it, or pass --standardize."
            )
    if (result[:training_rows] == result[0]).all():
        raise UserError("all training rows hold the same values, so there is nothing to measure.")
    if standardize:
        description = replace(description, centre=centre.tolist(), spread=spread.tolist())
    return result, description


def _check_bounds(x: NDArray, bounds: Sequence[float], description: Description) -> None:
    outside = (x < np.float32(bounds[0])) | (x > np.float32(bounds[1]))
    if outside.any():
        row, column = divmod(int(outside.argmax()), x.shape[1])
        raise UserError(
            f"{description.places[row]}, column {description.column(column)!r} holds {x[row, column]:g}, "
            f"outside --bounds {bounds[0]:g} {bounds[1]:g}. The data spans {x.min():g} to {x.max():g}: "
            "change the bounds, or rescale it with --divide-by."
        )
