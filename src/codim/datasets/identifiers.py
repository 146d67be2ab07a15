"""Columns that name or count the rows. In a file sorted by class, one would separate the classes all by itself."""

import re

import numpy as np
from numpy.typing import NDArray

from codim.datasets.rows import normalize_name

_INDEX = re.compile(r"unnamed: ?\d+(\.\d+)?|__index_level_\d+__|level_\d+")
_ID = re.compile(
    r"(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|idx|#|row"
    r"|(row|sample|record|case|serial|subject|patient|customer|user|passenger)[ _.-]?(id|no\.?|nr\.?|num|number|index)"
)
_CAMEL_ID = re.compile(r".*[a-z0-9]I[dD]")
_PERHAPS_ID = re.compile(r"column 1|.*id|(.*[ _.])?(index|row|no\.?|nr\.?|number|key)")
_FEWEST_ROWS = 8  # a shorter run of whole numbers could be chance


def is_id(name: str, numbers: NDArray | None) -> bool:
    """Whether a column is named like an ID and holds no fractions. `numbers` is None for text."""
    key = normalize_name(name)
    if _INDEX.fullmatch(key):
        return True
    named_so = bool(_ID.fullmatch(key) or _CAMEL_ID.fullmatch(name))
    return named_so and (numbers is None or not (numbers > np.floor(numbers)).any())


def may_count_rows(name: str, numbers: NDArray) -> bool:
    """Whether a column has distinct whole numbers that rise, or fill a range, or have a name that hints at it."""
    if len(numbers) < _FEWEST_ROWS or not numbers[0].is_integer() or len(set(top := numbers[:50].tolist())) < len(top):
        return False
    if not (np.isfinite(numbers).all() and (numbers == numbers.round()).all()):
        return False
    gaps = np.diff(np.sort(numbers))
    counts = (gaps == 1).all() or (np.diff(numbers) > 0).all()
    return bool(gaps.all() and (counts or _PERHAPS_ID.fullmatch(normalize_name(name))))
