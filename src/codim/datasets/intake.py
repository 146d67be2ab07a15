"""Turn a user's data into a dataset, with all that it takes to speak of it in the user's terms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.datasets.cells import BLANK
from codim.datasets.columns import Columns
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description
from codim.datasets.features import Choices
from codim.datasets.labels import encode_labels
from codim.datasets.missing import fill_gaps, rows_to_drop
from codim.datasets.parts import read_parts
from codim.datasets.rows import Rows, join_names, normalize_text, refuse
from codim.datasets.units import (
    Bounds,
    as_float32,
    check_bounds,
    feature_bounds,
    features_named,
    one_hot,
    row_shape,
    standard_units,
)
from codim.errors import UserError

__all__ = ["Description", "read_data", "stratified_split"]

_TEST_SHARE, _WANTED_TEST_ROWS, _LARGEST_TEST_SHARE = 0.2, 500, 1 / 3


def read_data(
    data: Any,
    label: str | int | None = None,
    *,
    test: Any = None,
    bounds: Bounds = None,
    standardize: bool = False,
    divide_by: float = 1.0,
    shape: Sequence[int] | None = None,
    classes: Sequence[Any] | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    seed: int = 0,
    fixed: Sequence[str] = (),
    id: str | None = None,
    missing: str = "error",
    resize: Sequence[int] | None = None,
) -> tuple[Dataset, Description]:
    """Read and check labelled data as a study does, and split it into training and test rows.

    Args:
        data: A DataFrame, a pair (x, y), or the path of a table, a file of arrays, or a folder of images or IDX files.
        label: The name or position of the labels' column. The default is the column `label`.
        test: Test rows, in any of those forms. Without them, a share of each class is held out, as `seed` chooses.
        bounds: The range (low, high) of valid values, or a dict of such pairs by column name.
        standardize: Whether to turn each column into standard deviations from its mean over the training rows.
        divide_by: A number to divide all values by, such as 255.
        shape: The shape to give each row, such as (8, 8).
        classes: All the labels, in the order of a model's outputs. By default they are sorted.
        ignore, keep: Columns to leave out, and columns that are features although they look like IDs or free text.
        decimal, encoding: A text table's decimal mark ("." or ",") and its encoding.
        fixed: Columns of numbers that an attacker cannot change. Columns of categories are always fixed.
        id: The column that names the rows.
        missing: What a missing value leads to: an "error", a "drop" of its row, or its column's "median".
        resize: The height and width to give a folder's images.

    Returns:
        A `Dataset` with the numbers, and a `Description` with the names of its classes, columns and rows.
    """
    if missing not in ("error", "drop", "median") or decimal not in (None, ".", ",") or not 0 < divide_by < math.inf:
        raise UserError("missing must be 'error', 'drop' or 'median', decimal '.' or ',', and divide_by above 0.")
    ignore, keep, fixed = ([names] if isinstance(names, str) else list(names) for names in (ignore, keep, fixed))
    choices = Choices(None if label is None else str(label), id, ignore, keep, decimal)
    rows, count, test_source = read_parts(data, test, choices, encoding, (resize[0], resize[1]) if resize else None)
    was_split = count == len(rows.x)
    rows, names, y, count = _check_rows(rows, count, test_source, classes, missing)
    in_test = stratified_split(y, seed) if was_split else np.arange(len(y)) >= count
    if not in_test.any():
        raise UserError(f"{rows.source} has too few rows to test on: each class needs at least two.")
    x, fills = fill_gaps(rows, ~in_test) if missing == "median" else (rows.x, [])
    order, count = np.argsort(in_test, kind="stable"), int((~in_test).sum())
    own, places = Columns(rows.columns, rows.categories), np.asarray(_row_names(rows).take(order)).tolist()
    x, is_category = one_hot(rows.source, x.reshape(len(x), -1), own)
    shape = row_shape(x.shape[1:] if rows.columns else rows.x.shape[1:], shape)

    is_fixed = is_category.copy()
    for place in features_named("--fixed", fixed, own, x.shape[1]):
        is_fixed[place] = True
    if is_fixed.all():
        raise UserError("--fixed names every column of numbers, so an attack could change nothing.")
    file_scale = divide_by * (rows.full_scale or 1)
    divisor = np.where(is_category, 1.0, file_scale)
    if standardize:
        own = standard_units(own, x, divisor, ~in_test, is_category)
    x = as_float32(own, x, divisor, order)
    if (x[count - 1] == x[0]).all() and (x[:count] == x[0]).all():
        raise UserError("all training rows hold the same values, so there is nothing to measure.")
    sides = feature_bounds(_pixel_bounds(bounds, divide_by) if rows.full_scale else bounds, own, is_category, is_fixed)
    box: Any = None
    if sides is not None:
        check_bounds(x, sides, own, places.__getitem__)
        is_one_pair = (sides == sides[:, :1]).all()
        box = tuple(sides[:, 0].tolist() if is_one_pair else sides.reshape(2, *shape))

    x, y = x.reshape(len(x), *shape), y[order]
    dataset = Dataset(
        x[:count], y[:count], x[count:], y[count:], box, is_fixed.reshape(shape) if is_fixed.any() else None
    )
    notes = rows.notes + fills
    if rows.categories:
        notes.append(f"Columns of categories, which no attack changes: {join_names(list(rows.categories), 20)}.")
    if rows.full_scale and classes is None and names != sorted(names):
        notes.append("The classes are in the order of their numbers. torchvision sorts them as text: see --classes.")
    about = rows.label, rows.id, file_scale, rows.full_scale == 255
    return dataset, Description(names, places, notes, was_split, own, *about)


def stratified_split(y: NDArray, seed: int = 0) -> NDArray[np.bool_]:
    """Mark the rows (n,) that are for testing: a fifth of each class, or up to a third to have 500."""
    share = min(max(_TEST_SHARE, _WANTED_TEST_ROWS / len(y)), _LARGEST_TEST_SHARE)
    in_test, shuffled = np.zeros(len(y), bool), np.random.default_rng(seed).permutation(len(y))
    counts = np.bincount(y)
    by_class = shuffled.take(np.argsort(y.astype(np.min_scalar_type(len(counts))).take(shuffled), kind="stable"))
    for rows in np.split(by_class, counts.cumsum()):
        in_test[rows[: min(math.ceil(share * len(rows)), len(rows) - 1)]] = True
    return in_test


def _check_rows(
    rows: Rows, count: int, test_source: str, classes: Sequence[Any] | None, missing: str
) -> tuple[Rows, list[str], NDArray, int]:
    """The rows that stay, the classes, each row's class, and the rows before the test rows. Raises all faults."""

    def where(places: NDArray, count: int) -> Callable[[int], str]:
        return lambda row: f"{rows.source if row < count else test_source}, {places[row]}"

    codes, written = _factorize(rows.labels)
    named = {normalize_text(str(name)) for name in classes} if classes is not None else set()
    blank = np.array([label.casefold() in BLANK and label not in named and not rows.full_scale for label in written])
    dropped, notes, faults = rows_to_drop(rows, blank[codes], missing, where(rows.places, count))
    if dropped.any():
        kept, count = ~dropped, int((~dropped[:count]).sum())
        ids = None if rows.ids is None else rows.ids[kept]
        rows = replace(rows, x=rows.x[kept], labels=rows.labels[kept], places=rows.places[kept], ids=ids)
        before, (codes, written) = written[~blank], _factorize(rows.labels)
        if len(written) and (lost := sorted(set(before) - set(written))):
            faults.append(
                f"--missing drop leaves no row of {join_names(lost)}. Fill the values in, or --ignore columns."
            )
    names, y, wrong = encode_labels(codes, written.tolist(), classes, where(rows.places, count), count)
    refuse([*rows.faults, *faults, *wrong])
    return replace(rows, notes=rows.notes + notes), names, y, count


def _factorize(labels: Any) -> tuple[NDArray, NDArray]:
    codes, written = pd.factorize(labels)
    return codes, np.asarray(written)


def _row_names(rows: Rows) -> NDArray:
    """Name each row by its ID. Its place stands in for a missing ID, and follows a repeated one."""
    if rows.ids is None:
        return rows.places
    places = np.asarray(rows.places)
    names = np.where(pd.Index(rows.ids).duplicated(keep=False), rows.ids + " (" + places + ")", rows.ids)
    return np.where(rows.ids == "", places, names)


def _pixel_bounds(bounds: Bounds, divide_by: float) -> Bounds:
    if divide_by > 1:
        raise UserError("the pixels of a folder's images already run from 0 to 1. Leave --divide-by out.")
    if bounds is not None and tuple(bounds) != (0, 1 / divide_by):
        raise UserError(f"the pixels of a folder's images run from 0 to {1 / divide_by:g}. Leave --bounds out.")
    return 0, 1 / divide_by
