"""Cells of text as numbers: exactly, in either decimal convention, and never by a guess."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from codim.errors import UserError

type Column = pa.ChunkedArray

BLANK = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "?")  # missing in any column
MISSING = (*BLANK, "none", "-", "--", "–", "—", ".")  # missing among numbers
OTHER_MARK = {".": ",", ",": "."}
_GAPS = " '’\u00a0\u202f"
NUMBER = {
    mark: rf"^[-+−]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GAPS}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"([eE][-+]?[0-9]+)?$"
    for mark, other in OTHER_MARK.items()
}
CURRENCIES = "$€£¥₹₩₽₺₪₫₱฿"
_CURRENCY, _DIGITS = f"[{_GAPS}]*[{CURRENCIES}][{_GAPS}]*", f"[.,]?[0-9][0-9.,{_GAPS}]*"
_UNSIGNED = f"({_CURRENCY}{_DIGITS}|{_DIGITS}{_CURRENCY})"
_AMOUNT = rf"^([-+−]?{_UNSIGNED}|\({_UNSIGNED}\)|{_CURRENCY}([-+−]{_DIGITS}|\({_DIGITS}\)))$"  # (…) is negative
ANY_NUMBER = "|".join([*NUMBER.values(), _AMOUNT])
TWO_WAY = r"^[-+−]?[1-9][0-9]{{0,2}}[{}][0-9]{{3}}$"  # 1,000 is one or a thousand
_ANY_NUMBER, _NUMBER = re.compile(ANY_NUMBER), {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_FIRST_ROWS, _TEXT = 200, pa.string()


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.strip().casefold() not in MISSING


def marks_in(cells: list[str]) -> set[str]:
    """The decimal marks that some of `cells` cannot do without."""
    readings = ([mark for mark, number in _NUMBER.items() if number.fullmatch(cell)] for cell in cells)
    return {marks[0] for marks in readings if len(marks) == 1}


def is_text(column: Column) -> bool:
    return bool(column.type == _TEXT)


def matching(cells: Column, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(cells, pattern).to_numpy()


def among(cells: Column, words: Iterable[str]) -> NDArray[np.bool_]:
    return pc.is_in(pc.utf8_lower(cells), pa.array(words)).to_numpy()


def trimmed(column: Column) -> Column:
    return pc.utf8_trim_whitespace(column)


def plain_numbers(column: Column, mark: str = ".") -> NDArray[np.float64] | None:
    """The values, if every cell is a bare number. That is the usual case, and by far the quickest."""
    if len(column) > _FIRST_ROWS and plain_numbers(column[:8], mark) is None:  # Arrow is slow to fail
        return None
    if mark == "," and pc.any(pc.match_substring(column, ".")).as_py():
        return None
    try:
        return pc.cast(column if mark == "." else pc.replace_substring(column, ",", "."), pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def numbers(cells: Column, mark: str) -> NDArray[np.float64]:
    """The values of trimmed `cells`, and NaN for all that are not numbers with this decimal mark."""
    valid = pc.if_else(pc.match_substring_regex(cells, NUMBER[mark]), cells, None)
    bare = pc.replace_substring_regex(valid, f"[{OTHER_MARK[mark]}{_GAPS}+]", "")
    return pc.cast(pc.replace_substring(pc.replace_substring(bare, ",", "."), "−", "-"), pa.float64()).to_numpy()


def currencies_in(cells: Column) -> list[str]:
    """The signs of the amounts of money among `cells`."""
    cells = cells.filter(matching(cells, f"[{CURRENCIES}]"))
    if not len(cells):  # the next pattern takes long to compile
        return []
    amounts = cells.filter(matching(trimmed(cells), _AMOUNT))
    return [sign for sign in CURRENCIES if pc.any(pc.match_substring(amounts, sign)).as_py()]


def without_currency(cells: Column) -> Column:
    """`cells` with each amount of money as a number, so that ($1,200) is -1,200."""
    bare = pc.replace_substring(pc.replace_substring_regex(trimmed(cells), rf"{_CURRENCY}|\)", ""), "(", "-")
    return pc.if_else(pc.match_substring_regex(trimmed(cells), _AMOUNT), bare, cells)


def decimal_mark(columns: list[Column]) -> str | None:
    """The mark that most values call for, such as 2,5 or 0.125. None if no value settles it."""
    for rows in (_FIRST_ROWS, None):
        votes = Counter[str]()
        for cells in (trimmed(column[:rows]) for column in columns):
            point, comma = (matching(cells, NUMBER[mark]) for mark in ".,")
            if 2 * (point | comma).sum() > (~among(cells, MISSING)).sum():
                votes.update({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})
            if rows and votes.total() > 10 * rows:
                break
        if votes.total():
            return votes.most_common(1)[0][0]
    return None


def encoded(column: Column) -> tuple[NDArray, Column]:
    """Each row's index (n,) into the column's different values, and those."""
    if pa.types.is_nested(column.type):
        raise UserError(f"a column of {column.type} can hold neither labels nor IDs.")
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], column.type.value_type)
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):  # such as intervals
            column = pa.chunked_array([[None if each is None else str(each) for each in column.to_pylist()]])
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy(), pa.chunked_array([coded.dictionary])


def listed_values(column: Column) -> list[Any]:
    """As text, numbers, truth values or None."""
    return [each if isinstance(each, str | int | float | None) else str(each) for each in column.to_pylist()]


def as_text(column: Column) -> NDArray:
    codes, values = encoded(column)
    return np.array([text_of(value).strip() for value in listed_values(values)], object)[codes]


def text_of(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value)
