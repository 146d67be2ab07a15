"""What every reader returns, and the size limits that they share."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codim.errors import UserError

MOST_ROWS, MOST_FEATURES, MOST_VALUES = 200_000, 20_000, 200_000_000


@dataclass(frozen=True)
class Rows:
    """Finite values `x` (n, ...) and their labels (n,) as text.

    `places` (n,) says where each row is in its file, and `notes` what the reader skipped.
    """

    path: Path
    x: NDArray
    labels: list[str]
    places: list[str]
    columns: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


def check_size(path: Path, shape: tuple[int, ...]) -> None:
    rows, features = shape[0], math.prod(shape[1:])
    if rows > MOST_ROWS or features > MOST_FEATURES or rows * features > MOST_VALUES:
        raise UserError(
            f"{path} has at least {rows:,} rows of {features:,} features. A study's limits are "
            f"{MOST_ROWS:,} rows, {MOST_FEATURES:,} features and {MOST_VALUES:,} values: use a sample."
        )


def folded(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return " ".join(name.split()).casefold()


def listed(names: list[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "")


def first_not_finite(x: NDArray) -> tuple[int, int] | None:
    """The row and the flat column of the first NaN or infinity."""
    finite = np.isfinite(x).reshape(len(x), -1)
    return None if finite.all() else divmod(int(finite.argmin()), finite.shape[1])
