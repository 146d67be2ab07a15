"""Turn a user's data into a dataset: join its parts, number its classes, and split it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.datasets.dataset import Columns, Dataset
from codim.datasets.description import Description
from codim.errors import UserError
from codim.intake.features import Choices
from codim.intake.formats import read_rows
from codim.intake.rows import Rows, check_size, join_names, normalize_name, normalize_text, refuse
from codim.intake.tables import BLANK, MISSING
from codim.intake.units import (
    Bounds,
    as_float32,
    check_bounds,
    feature_bounds,
    features_named,
    fill_gaps,
    one_hot,
    row_shape,
    rows_to_drop,
    standard_units,
)

MOST_CLASSES = 1000
_NUMERIC_LABEL = re.compile(r"[-+]?\d{1,18}(\.\d*|,(?!\d{3}$)\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_IF_MEANT = "If that is meant, list all classes with --classes."


def encode_labels(
    codes: NDArray, written: list[str], classes: Sequence[str] | None, where: Callable[[int], str], training_rows: int
) -> tuple[list[str], NDArray[np.int64], list[str]]:
    """The classes in the logits' order, each row's class (n,), and the faults. Row i has `written[codes[i]]`.

    Unless `classes` lists them, they are sorted: by value if all are numbers, and otherwise as text.
    """
    if len(written) > MOST_CLASSES:
        many = f"there are {len(written):,} different labels, and the limit is {MOST_CLASSES:,}."
        return [], codes, [f"{many} Does --label name the column of classes?"]
    classes = None if classes is None else [normalize_text(str(name)) for name in classes]
    name_of, values = _class_names({*written, *(classes or ())})
    found = sorted({name_of[label] for label in written}, key=lambda name: (values.get(name, 0), name))
    names = found if classes is None else [name_of[name] for name in classes]
    y = np.array([found.index(name_of[label]) for label in written], np.int64)[codes]
    counts, trained = np.bincount(y), np.bincount(y[:training_rows], minlength=len(found))
    wrong: dict[str, list[int]] = defaultdict(list)
    spellings: dict[object, str] = {}
    for number in np.lexsort((-counts, trained == 0)).tolist():  # the first spelling is the one to keep
        name = found[number]
        other = spellings.setdefault(values.get(name, normalize_name(name).rstrip(".")), name)
        how = (
            "zeros"
            if values
            else "letter case or spacing"
            if normalize_name(other) == normalize_name(name)
            else "a full stop"
        )
        if other != name and not trained[number] and trained[found.index(other)]:
            wrong[f"differs from the training rows' {other!r} only in {how}. Spell it as they do."].append(number)
        elif name not in names:
            wrong["is not one of --classes."].append(number)
        elif not trained[number]:
            wrong["is in the test rows, but in no training row."].append(number)
        elif classes is None and normalize_name(name) in MISSING and not (name == "-" and "+" in found):
            wrong[f"looks like a missing value. {_IF_MEANT}"].append(number)
        elif classes is None and other != name:
            wrong[f"differs from {other!r} only in {how}. {_IF_MEANT}"].append(number)
        elif classes is None and counts[number] == 1:
            wrong[f"is on no other row, like a typo, a total or a measurement. {_IF_MEANT}"].append(number)
    faults = []
    for fault, (first, *others) in wrong.items():
        also = f" The same holds for {join_names([found[number] for number in others])}." if others else ""
        faults.append(f"{where(int((y == first).argmax()))}: the label {found[first]!r} {fault}{also}")
    if len(found) == 1:
        faults.append(f"there is a single class, {found[0]!r}. A study needs at least two.")
    if len(set(names)) < len(names):
        faults.append(f"--classes lists a class twice: {join_names(names)}.")
    if not faults:
        y = np.array(list(map(names.index, found)), np.int64)[y]
    return names, y, faults


def _class_names(labels: set[str]) -> tuple[dict[str, str], dict[str, Decimal]]:
    """Each label's class, and each class's value if all are numbers.

    2, 2.0 and 2e0 are one class. Codes such as 01 and 001, or 1.1 and 1.10, stay apart and as they are written.
    """
    if {label.casefold() for label in labels} <= {"true", "false"}:
        return {label: label.capitalize() for label in labels}, {}
    if not all(map(_NUMERIC_LABEL.fullmatch, labels)):
        return {label: label for label in labels}, {}
    value = {label: Decimal(label.replace(",", ".")) for label in labels}
    whole = {label for label in labels if value[label] == int(value[label])}
    bare = {label for label in whole if not re.search(r"^[-+]?0\d", label)}
    spellings = {(value[label], None if label in bare else label) for label in labels}  # bare ones count as one
    ways = Counter(number for number, _ in spellings)
    short = {label: str(int(value[label]) if label in whole else float(value[label])) for label in labels}
    is_coded = max(ways.values(), default=1) > 1
    name_of = {label: label if is_coded and label not in bare else short[label] for label in labels}
    return name_of, {name_of[label]: value[label] for label in labels}


def read_parts(
    data: Any, test: Any, choices: Choices, encoding: str, resize: tuple[int, int] | None
) -> tuple[Rows, int, str]:
    """All rows, how many come before the test rows, and where those are from."""
    parts = read_rows(data, choices, encoding, resize)
    if test is not None:
        parts += read_rows(test, choices, encoding, resize, parts[0])
    first, last = parts[0], parts[-1]
    if len(parts) > 2:
        raise UserError(f"{first.source} and {last.source} hold more than one test set between them: give only one.")
    if not first.columns and (choices.id or choices.ignore or choices.keep):
        raise UserError(f"--id, --ignore and --keep name a table's columns, but {first.source} has no such column.")
    if resize and not first.full_scale:
        raise UserError(f"--resize is for a folder of images, which {first.source} is not.")
    rows = _join_parts(first, last) if len(parts) == 2 else first
    return _sort_categories(rows), len(first.x), last.source


def _join_parts(train: Rows, test: Rows) -> Rows:
    if test.x.shape[1:] != train.x.shape[1:] or train.categories.keys() != test.categories.keys():
        fault = (
            f"{test.source} has test rows of shape {test.x.shape[1:]}, unlike the training rows' {train.x.shape[1:]}"
        )
        refuse([*train.faults, *test.faults, f"{fault}. Give both the same features."])
    if test.full_scale != train.full_scale:
        raise UserError(
            f"only one of {train.source} and {test.source} has pixels from 0 to 1: give both in one format."
        )
    check_size(train.source, (len(train.x) + len(test.x), *train.x.shape[1:]))
    x, categories = np.concatenate([train.x, test.x]), {}
    for name, known in train.categories.items():
        x[len(train.x) :, (train.columns or []).index(name)] += len(known)
        categories[name] = known + test.categories[name]
    is_named = test.full_scale and test.source == train.source  # its files' names begin with their folder's
    places = np.concatenate([train.places, test.places if is_named else "test " + np.asarray(test.places)])
    ids = None
    if train.ids is not None:
        ids = np.concatenate([train.ids, [""] * len(test.x) if test.ids is None else test.ids])
    notes = train.notes + [f"Test rows: {note}" for note in test.notes if note not in train.notes]
    labels, faults = np.concatenate([train.labels, test.labels]), train.faults + test.faults
    return replace(train, x=x, labels=labels, places=places, ids=ids, categories=categories, notes=notes, faults=faults)


def _sort_categories(rows: Rows) -> Rows:
    """List each category once and in order, as the training rows spell it. This renumbers `rows.x` in place."""
    categories = {}
    for name, known in rows.categories.items():
        keys = [normalize_text(str(value)) for value in known]
        spelling = dict(zip(keys[::-1], known[::-1], strict=True))
        order = sorted(spelling, key=lambda key: (1, key) if isinstance(spelling[key], str) else (0, spelling[key]))
        number, codes = {key: index for index, key in enumerate(order)}, rows.x[:, (rows.columns or []).index(name)]
        codes[:] = np.array([*map(number.get, keys), np.nan])[np.nan_to_num(codes, nan=-1).astype(int)]
        categories[name] = [spelling[key] for key in order]
    return replace(rows, categories=categories)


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
