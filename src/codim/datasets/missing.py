"""Missing values: counted by column, and then dropped or filled in, as the user says."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from codim.datasets.rows import Rows, join_names
from codim.errors import UserError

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
