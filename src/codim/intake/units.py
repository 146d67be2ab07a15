"""Turn values in the user's units, some of them missing, into a dataset's features, bounds and fixed features."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.intake.rows import Rows, check_size, join_names, places_of, refuse

_FILLED = "Missing values were filled in from the training rows, with the median or the commonest category: {}."


def rows_to_drop(
    rows: Rows, unlabelled: NDArray, missing: str, where: Callable[[int], str]
) -> tuple[NDArray[np.bool_], list[str], list[str]]:
    """A mask (n,) of the rows that go, the notes that say so, and the faults."""
    x, faults = rows.x.reshape(len(rows.x), -1), []
    if not unlabelled.any() and (x.dtype.kind != "f" or np.isfinite([x.min(), x.max()]).all()):
        return unlabelled, [], []
    for column in np.flatnonzero((endless := np.isinf(x)).any(0))[:100].tolist():
        place = f"{where(int(endless[:, column].argmax()))}, column {_column_name(rows, column)!r}"
        faults.append(f"{place}: the value is not finite. Mend it, or leave it empty and use --missing.")
    gaps = np.isnan(x) if missing != "median" else np.zeros((len(x), 0), bool)
    if not (incomplete := unlabelled | gaps.any(1)).any():
        return incomplete, [], faults
    counts = _gap_counts(rows, gaps)
    if unlabelled.any():
        counts.insert(0, f"{unlabelled.sum():,} in {rows.label or 'y'!r}")
    found = f"{incomplete.sum():,} of {len(x):,} rows have missing values ({join_names(counts, 20, quoted=False)})"
    if missing == "error":
        faults.append(
            f"{found}, first at {where(int(incomplete.argmax()))}. Pass --missing drop to leave those rows out or "
            "--missing median to fill them in, or leave a column out with --ignore."
        )
        return unlabelled, [], faults
    if incomplete.all():
        faults.append(f"{found}, so none is left. Leave the emptiest columns out with --ignore.")
    return incomplete, [f"{found}, and were dropped."], faults


def fill_gaps(rows: Rows, in_training: NDArray) -> tuple[NDArray, list[str]]:
    """The values (n, ...) without gaps, and the note that says so."""
    x = rows.x.reshape(len(rows.x), -1)
    if not (gaps := np.isnan(x)).any():
        return rows.x, []
    x, fills = x.copy(), []
    for column in np.flatnonzero(gaps.any(0)).tolist():
        name, known = _column_name(rows, column), np.sort(x[in_training & ~gaps[:, column], column])
        if not len(known):
            raise UserError(f"no training row has a value in column {name!r}. Leave it out with --ignore.")
        if name in rows.categories:
            value = np.bincount(known.astype(int)).argmax()
            fills.append(repr(rows.categories[name][value]))
        else:
            # Between two whole numbers, the median might be a code that no row has.
            value = known[(len(known) - 1) // 2] if (known == known.round()).all() else np.median(known)
            fills.append(f"{value:g}")
        x[gaps[:, column], column] = value
    counts = [f"{count} with {fill}" for count, fill in zip(_gap_counts(rows, gaps), fills, strict=True)]
    return x.reshape(rows.x.shape), [_FILLED.format(join_names(counts, 20, quoted=False))]


def _gap_counts(rows: Rows, gaps: NDArray) -> list[str]:
    return [
        f"{count:,} in {_column_name(rows, column)!r}" for column, count in enumerate(gaps.sum(0).tolist()) if count
    ]


def _column_name(rows: Rows, column: int) -> str:
    return rows.columns[column] if rows.columns else f"feature {column}"


Bounds = Sequence[float] | Mapping[Any, Sequence[float | None]] | None

_LARGEST_ROUNDING = 1e-3  # of a column's range
_LARGEST_VALUE = 1e15  # squares stay finite in float32
_BLOCK_VALUES = 2**16  # a float64 copy of everything would double the memory


def one_hot(source: str, x: NDArray, own: Columns) -> tuple[NDArray, NDArray[np.bool_]]:
    """The columns `x` (n, c) with a feature for each category (n, d), and which features (d,) those are."""
    if not own.categories:
        return x, np.zeros(x.shape[1], bool)
    sizes = [len(own.categories.get(name, [name])) for name in own.names or ()]
    check_size(source, (len(x), sum(sizes)), "each category is a feature, so --ignore columns that have many")
    is_category = np.repeat([name in own.categories for name in own.names or ()], sizes)
    features = x.T.repeat(sizes, axis=0).T  # NumPy reduces long columns much faster if each is contiguous
    features[:, is_category] = features[:, is_category] == np.concatenate(list(map(np.arange, sizes)))[is_category]
    return features, is_category


def standard_units(own: Columns, x: NDArray, divisor: NDArray, training: NDArray, is_category: NDArray) -> Columns:
    """Measure the columns `own` in the standard deviations of the `training` rows. Categories stay 0 or 1."""
    centre, spread = np.zeros(x.shape[1]), np.ones(x.shape[1])
    for columns in (slice(first, first + 64) for first in range(0, x.shape[1], 64)):
        values = x[training, columns] / divisor[columns]
        varies = np.ptp(values, axis=0) > 0
        centre[columns], spread[columns] = (
            np.where(varies, values.mean(0), values[0]),
            np.where(varies, values.std(0), 1),
        )
    return replace(
        own, scale=np.where(is_category, 1, spread).tolist(), offset=np.where(is_category, 0, centre).tolist()
    )


def as_float32(own: Columns, x: NDArray, divisor: NDArray, order: NDArray) -> NDArray[np.float32]:
    """The features (n, d) of the rows `x[order]`."""
    scale, offset = (np.broadcast_to(each, x.shape[1]) for each in (own.scale, own.offset))
    ends = (np.array([x.min(0), x.max(0)]) / divisor - offset) / scale
    largest, allowed = np.abs(ends).max(0), _LARGEST_ROUNDING * (ends[1] - ends[0])

    def is_blurred(column: int) -> bool:
        exact = (x[:, column] / divisor[column] - offset[column]) / scale[column]
        return largest[column] > _LARGEST_VALUE or np.abs(exact.astype(np.float32) - exact).max() > allowed[column]

    doubtful = (largest > _LARGEST_VALUE) | ((largest * 2**-24 > allowed) & (allowed > 0))
    if blurred := [own.feature_name(column) for column in np.flatnonzero(doubtful).tolist() if is_blurred(column)]:
        raise UserError(
            f"column {join_names(blurred)} does not fit the 32-bit floats that a study computes in. "
            "Subtract its offset, rescale it, or pass --standardize."
        )
    result, size, place = np.empty(x.shape, np.float32), 1 + _BLOCK_VALUES // x.shape[1], np.empty_like(order)
    place[order] = np.arange(len(x))
    is_plain = (divisor == 1).all() and (scale == 1).all() and not offset.any()
    for rows in (slice(first, first + size) for first in range(0, len(x), size)):
        result[place[rows]] = x[rows] if is_plain else own.measured(x[rows] / divisor)
    return result


def features_named(option: str, wanted: Sequence[Any], own: Columns, width: int) -> list[slice]:
    """Find the features of the columns `wanted`. In arrays, they are indices into a flattened row."""
    if not wanted:
        return []
    known = own.features() or {own.feature_name(index): slice(index, index + 1) for index in range(width)}
    places, slices = places_of(wanted, list(known)), list(known.values())
    if unknown := [name for name, place in zip(wanted, places, strict=True) if place is None]:
        raise UserError(f"{option} names {join_names(unknown)}, but the features are {join_names(list(known), 20)}.")
    return [slices[place] for place in places if place is not None]


def feature_bounds(bounds: Bounds, own: Columns, is_category: NDArray, fixed: NDArray) -> NDArray[np.float32] | None:
    """The least and greatest value (2, d) of each feature. One pair is for all that an attack may change."""
    if bounds is None or not len(bounds):
        return None
    sides = np.repeat([[-math.inf], [math.inf]], len(fixed), axis=1)
    if isinstance(bounds, Mapping):
        for name, place in zip(bounds, features_named("bounds", list(bounds), own, len(fixed)), strict=True):
            if is_category[place].any():
                raise UserError(f"bounds names {name!r}, which holds categories. An attack never changes those.")
            sides[:, place] = _pair(bounds[name], f"the bounds of {name!r}")
    else:
        sides[:, ~fixed] = _pair(bounds, "bounds")
    sides[:, is_category] = [[0], [1]]
    return own.measured(sides)


def check_bounds(x: NDArray, sides: NDArray, own: Columns, where: Callable[[int], str]) -> None:
    ends = np.array([x.min(0), x.max(0)])
    outside, faults = np.flatnonzero((ends[0] < sides[0]) | (ends[1] > sides[1])).tolist(), []
    spans, limits = own.in_own_units(ends), own.in_own_units(sides)
    by_column = bool(own.names) and len(outside) < 20  # otherwise one fault speaks for all features
    for column in outside if by_column else outside[:1]:
        row = int(((x[:, column] < sides[0, column]) | (x[:, column] > sides[1, column])).argmax())
        low, high = spans[:, column] if by_column else (spans.min(), spans.max())
        faults.append(
            f"{where(row)}, column {own.feature_name(column)!r} holds {own.in_own_units(x[[row]])[0, column]:.8g}, "
            f"outside --bounds {limits[0, column]:.8g} {limits[1, column]:.8g}. The data spans {low:g} to {high:g}: "
            "change the bounds, or rescale it with --divide-by."
        )
    refuse(faults)


def row_shape(own_shape: tuple[int, ...], shape: Sequence[int] | None) -> tuple[int, ...]:
    """Accept `shape` if it only splits or only joins a row's axes. Any other would scramble the values."""
    if shape is None:
        return own_shape
    if math.prod(shape) != math.prod(own_shape):
        raise UserError(
            f"--shape {tuple(shape)} takes {math.prod(shape)} values, but a row has {math.prod(own_shape)}."
        )
    old, new = ({1, *np.cumprod(each).tolist()} for each in (own_shape, shape))
    if not (old <= new or new <= old):
        raise UserError(
            f"--shape {tuple(shape)} would scramble rows of shape {own_shape}, since it does not move axes. "
            "Leave it out: a model gets images in the layout that it takes."
        )
    return tuple(shape)


def _pair(bounds: Any, name: str) -> list[list[float]]:
    try:
        low, high = (
            end if side is None else float(side) for side, end in zip(bounds, (-math.inf, math.inf), strict=True)
        )
    except TypeError, ValueError:
        low = high = math.nan
    if not low <= high:
        raise UserError(f"{name} must be a low value and then a higher one, not {bounds!r}.")
    return [[low], [high]]
