"""What every reader returns, and the size limits and wording that they share."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from codim.errors import UserError

MOST_ROWS, MOST_FEATURES, MOST_VALUES = 200_000, 200_000, 200_000_000
MOST_BYTES = 4 * 10**9  # of one file, unpacked
_MOST_FAULTS = 20


@dataclass(frozen=True)
class Rows:
    """Values `x` (n, ...), NaN where missing, and their `labels` (n,) as text.

    `places` (n,) says where each row is in its file, and `ids` (n,) what the user calls it. A column in `categories`
    holds indices into its values there. `notes` say what the reader skipped, and `faults` what it cannot take.
    `full_scale` is the value of a white pixel, if the rows are image files.
    """

    source: str
    x: NDArray
    labels: Any  # an array of NumPy or pandas, like `places`
    places: Any
    columns: list[str] | None = None
    categories: dict[str, list[Any]] = field(default_factory=dict)
    label: str | None = None
    id: str | None = None
    ids: NDArray | None = None
    full_scale: int | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def check_size(source: object, shape: Sequence[int], remedy: str = "use a sample") -> None:
    rows, features = shape[0], math.prod(shape[1:])
    if rows > MOST_ROWS or features > MOST_FEATURES or rows * features > MOST_VALUES:
        raise too_large(source, f"at least {rows:,} rows of {features:,} features", remedy)


def too_large(source: object, found: str, remedy: str = "use a sample") -> UserError:
    return UserError(
        f"{source} has {found}. A study's limits are {MOST_ROWS:,} rows, {MOST_FEATURES:,} features, "
        f"{MOST_VALUES:,} values and {MOST_BYTES / 1e9:g} GB: {remedy}."
    )


def refuse(faults: list[str]) -> None:
    """Raise all `faults` at once, if there are any."""
    if faults[1:]:
        more = [f"There are {len(faults) - _MOST_FAULTS:,} more."] if len(faults) > _MOST_FAULTS else []
        raise UserError("\n- ".join([f"the data has {len(faults):,} problems:", *faults[:_MOST_FAULTS], *more]))
    if faults:
        raise UserError(faults[0])


def normalize_text(text: str) -> str:
    """Strip the spaces around `text`, and give it one Unicode spelling."""
    return unicodedata.normalize("NFC", text.strip())


def normalize_name(name: str) -> str:
    """Spell a name so that it matches in any letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def places_of(wanted: Sequence[object], names: Sequence[str]) -> list[int | None]:
    """Find each of `wanted` among `names`. Where columns have only numbers, the number alone will do."""
    known = {normalize_name(name): place for place, name in enumerate(names)} if wanted else {}
    spellings = ([f"{word}{normalize_name(str(name))}" for word in ("", "column ", "feature ")] for name in wanted)
    return [next((known[each] for each in spelled if each in known), None) for spelled in spellings]


def join_names(names: Sequence[Any], most: int = 8, quoted: bool = True) -> str:
    """Join the first names for a message, and count the others."""
    shown = ", ".join(repr(name) if quoted else name for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
