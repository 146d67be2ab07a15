"""Pick one thing among several by the values of its columns, or say which values there are."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from codim.errors import UserError


def matching[Row: Mapping[str, Any]](rows: Sequence[Row], wanted: Mapping[str, Any], what: str) -> list[Row]:
    """The rows that have all the `wanted` values. `what` names them in an error."""
    known = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    if unknown := [key for key in wanted if not any(key in row for row in rows)]:
        listed = ", ".join(key for key in known if not key.startswith("_"))
        raise UserError(f"None of {what} has a column {unknown[0]}. They have {listed}.")
    left = list(rows)
    chosen: list[str] = []
    for key, value in wanted.items():
        if not (fitting := [row for row in left if same(row.get(key), value)]):
            among = f" with {', '.join(chosen)}" if chosen else ""
            raise UserError(f"None of {what}{among} has {key}={value!r}. They have {values_of(left, key)}.")
        left = fitting
        chosen.append(f"{key}={value!r}")
    return left


def refuse_several[Row: Mapping[str, Any]](rows: Sequence[Row], identity: Callable[[Row], Hashable], what: str) -> None:
    """Refuse rows that are about more than one thing, and name the columns that tell the things apart."""
    things: dict[Hashable, list[Row]] = {}
    for row in rows:
        things.setdefault(identity(row), []).append(row)
    if len(things) > 1:
        keys = [key for key in dict.fromkeys(key for row in rows for key in row) if not key.startswith("_")]
        telling = [key for key in keys if len({values_of(each, key) for each in things.values()}) > 1]
        choices = "; ".join(f"{key} from {values_of(rows, key)}" for key in telling)
        raise UserError(f"That fits {len(things)} of {what}. Choose {choices}.")


def same(ours: Any, given: Any) -> bool:
    """Whether two values agree. A norm is 2 or "2", and a budget may have lost its last bits in a table."""
    if not all(isinstance(each, str) or each is None or not hasattr(each, "__len__") for each in (ours, given)):
        return False
    try:
        return math.isclose(float(ours), float(given), rel_tol=1e-9)
    except TypeError, ValueError:
        return ours == given or (ours in (None, "") and given in (None, ""))


def values_of(rows: Sequence[Mapping[str, Any]], key: str) -> str:
    values = list(dict.fromkeys(row.get(key) for row in rows))
    if len(values) > 3 and all(type(value) is int for value in values):
        values.sort(key=lambda value: value or 0)
        if values == list(range(values[0] or 0, (values[-1] or 0) + 1)):
            return f"{values[0]} to {values[-1]}"
    return ", ".join(map(repr, values))
