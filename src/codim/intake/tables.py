"""A table as its file holds it: what a cell holds, which columns name the rows, and where the header is."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.errors import UserError
from codim.intake.rows import join_names, normalize_name

BLANK = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "?")  # missing in any column
MISSING = (*BLANK, "none", "-", "--", "–", "—", ".")  # missing among numbers
OTHER_MARK = {".": ",", ",": "."}
CURRENCIES = "$€£¥₹₩₽₺₪₫₱฿"
_GAPS = " '’\u00a0\u202f"  # they may part thousands, as the other mark may
NUMBER = {
    mark: re.compile(
        rf"[-+−]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GAPS}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"([eE][-+]?[0-9]+)?"
    )
    for mark, other in OTHER_MARK.items()
}
_TO_PYTHON = {mark: str.maketrans(f"{mark}−", ".-", other + _GAPS) for mark, other in OTHER_MARK.items()}
_CURRENCY, _DIGITS = f"[{_GAPS}]*[{CURRENCIES}][{_GAPS}]*", f"[.,]?[0-9][0-9.,{_GAPS}]*"
_UNSIGNED = f"({_CURRENCY}{_DIGITS}|{_DIGITS}{_CURRENCY})"
_AMOUNT = re.compile(rf"[-+−]?{_UNSIGNED}|\({_UNSIGNED}\)|{_CURRENCY}([-+−]{_DIGITS}|\({_DIGITS}\))")
_ANY_NUMBER = re.compile("|".join(each.pattern for each in (*NUMBER.values(), _AMOUNT)))
_LONGEST_NUMBER = 400  # characters; the patterns take quadratic time on a long run of digits and gaps


def is_number(cell: str) -> bool:
    return len(cell := cell.strip()) <= _LONGEST_NUMBER and bool(_ANY_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.strip().casefold() not in MISSING


def needed_mark(cell: str) -> str | None:
    """The decimal mark without which `cell` is no number, as with 2,5 or 0.125."""
    marks = [mark for mark, number in NUMBER.items() if number.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def parse_number(cell: str, mark: str) -> float:
    """Read `cell` with this decimal mark. A missing value is NaN, and anything else that is no number is infinite."""
    if NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    return math.nan if cell.casefold() in MISSING else math.inf


def is_amount(cell: str) -> bool:
    return is_number(cell) and bool(_AMOUNT.fullmatch(cell))


def strip_currency(cell: str) -> str:
    """Spell an amount of money as a number, so that ($1,200) is -1,200."""
    return re.sub(rf"{_CURRENCY}|\)", "", cell).replace("(", "-") if is_amount(cell) else cell


def text_of(value: Any) -> str:
    """Spell a value as a cell, which is empty for None and NaN."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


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


HEAD_LINES = 50
BY_POSITION = "give the labels' column by its position, such as --label 1 for the first or --label -1 for the last"
Grid = list[list[str]]


@dataclass(frozen=True)
class Table:
    """A table's cells. A column of `frame` holds text without nulls, or has a type of its own.

    `names` has the columns' names, which are empty where the header has none. A row's place is the `unit`, such as
    "line", and its entry in the frame's index. `is_typed` says that the format tells a missing value from text.
    `index` names the columns that were a DataFrame's index. `decimal` is the mark, if the reader has settled it.
    """

    source: str
    names: list[str]
    frame: pd.DataFrame
    unit: str
    is_typed: bool = False
    has_semicolons: bool = False
    decimal: str | None = None
    index: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @cached_property
    def columns(self) -> list[pd.Series]:
        return [column for _, column in self.frame.items()]

    def places(self) -> Any:
        return (f"{self.unit} " + self.frame.index.astype("str")).array

    def where(self, row: int, name: str) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[row]}, column {name!r}"


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def distinct_values(column: pd.Series) -> tuple[NDArray, list[Any]]:
    """Each row's index (n,) into the column's different values, and those as text, numbers, truth values or None."""
    try:
        codes, found = pd.factorize(column.array)
    except TypeError:
        raise UserError("a column of lists or of nested objects can hold neither labels nor IDs.") from None
    if is_text(column):
        return codes, found.tolist()
    values = [each.item() if isinstance(each, np.number | np.bool_) else each for each in found.tolist()]
    values = [each if isinstance(each, str | int | float) else str(each) for each in values]
    if (is_null := codes < 0).any():
        return np.where(is_null, len(values), codes), [*values, None]
    return codes, values


def as_text(column: pd.Series) -> NDArray:
    codes, values = distinct_values(column)
    return np.array([text_of(value).strip() for value in values], object)[codes]


class Header(NamedTuple):
    """A header's names, the index among the file's first rows at which the data starts, and what was skipped."""

    names: list[str]
    end: int
    notes: list[str]


def position(label: str, width: int) -> int | None:
    """The index of the column that `label` counts to: from 1, or backward from −1."""
    match = re.fullmatch(r"(?:column )?(-?[1-9]\d*)", normalize_name(label))
    if not match or abs(number := int(match[1])) > width:
        return None
    return number - 1 if number > 0 else width + number


def naming_row(head: Grid, label: str) -> int | None:
    """The fullest row that names the label's column. A number is a name only as pandas numbers its columns."""
    wanted, fullest, found = normalize_name(label), 1, None
    if is_number(label):
        first = next((index for index, row in enumerate(head) if any(row)), None)
        return first if first is not None and _only_counts(head[first]) and wanted in head[first] else None
    for index, row in enumerate(head):
        if (filled := len(row) - row.count("")) > fullest and _holds_name(row, wanted):
            fullest, found = filled, index
    return found


def find_header(source: str, head: Grid, label: str) -> Header:
    """Find the header among the first rows of a file. `label` is a column's name or its position."""
    if (start := naming_row(head, label)) is None:
        start, first, width = _header_by_contents(source, head)
        shown = [] if start is None else _strip_padding(head[start])
        if position(label, width) is None and label not in shown:
            shown = shown if len(shown) < 9 else [*shown[:4], "…", *shown[-3:]]
            found = (
                f"Its header holds {join_names(shown)}. Name one with --label, or" if shown else "It has no header, so"
            )
            raise UserError(f"{source} has no column {label!r} among its {width}. {found} {BY_POSITION}.")
        if start is None:
            notes = ["The table has no header, so its columns are counted from 1."]
            if first:
                notes.append(f"Lines skipped above the rows: {first}.")
            return Header([f"column {number + 1}" for number in range(width)], first, notes)
    notes = [f"Lines skipped above the header: {start}."] if start else []
    return Header(_strip_padding(head[start]), start + 1, notes)


def _header_by_contents(source: str, head: Grid) -> tuple[int | None, int, int]:
    """The header's index, the first row's, and the width. A header has words where the rows have numbers."""
    last = [row for row in head if len(_strip_padding(row)) > 1 and any(map(is_number, row))][-9:]
    if not last:
        raise UserError(
            f"{source} has no rows of numbers in its first {HEAD_LINES} lines. A table needs a column of labels and "
            "one of numbers, parted by commas, semicolons, tabs, bars or spaces."
        )
    length = Counter(map(len, last)).most_common(1)[0][0]
    last = [row for row in last if len(row) == length]
    numeric = [place for place, cells in enumerate(zip(*last, strict=True)) if not any(map(is_word, cells))]

    def is_data(row: list[str]) -> bool:
        cells = [row[place] for place in numeric if place < len(row)]
        looks_so = 2 * len(row) > length and len(row) - row.count("") > 1 and not row[0].startswith("# ")
        return looks_so and sum(map(is_word, cells)) <= sum(map(is_number, cells))

    first = next((index for index, row in enumerate(head) if is_data(row)), 0)
    filled = [len(row) - row.count("") for row in head[:first]]
    if _only_counts(head[first]):
        return first, first + 1, len(_strip_padding(head[first]))
    if filled and 2 * max(filled) > len(_strip_padding(last[-1])):
        start = filled.index(max(filled))
        return start, start + 1, len(_strip_padding(head[start]))
    return None, first, max(len(_strip_padding(row)) for row in head[first:] if len(row) == length)


def _holds_name(row: list[str], wanted: str) -> bool:
    return wanted in normalize_name(" ".join(row)) and wanted in map(
        normalize_name, row
    )  # the first test is much the quicker


def _only_counts(row: list[str]) -> bool:
    """Whether the row is 0, 1, 2…, which pandas writes for columns without names."""
    cells = [cell for cell in _strip_padding(row) if cell]
    return len(cells) > 2 and cells == [str(number) for number in range(len(cells))]


def _strip_padding(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:  # spreadsheets pad their rows
        cells.pop()
    return cells
