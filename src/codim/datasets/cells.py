"""Tell what a cell of a table holds: a number in either decimal convention, an amount of money, or a word."""

import math
import re
from typing import Any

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
