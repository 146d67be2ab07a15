"""The values in a table's columns, as numbers or as categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from shlex import quote
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.datasets.cells import (
    BLANK,
    CURRENCIES,
    MISSING,
    OTHER_MARK,
    is_amount,
    is_number,
    needed_mark,
    parse_number,
    strip_currency,
    text_of,
)
from codim.datasets.rows import normalize_name, normalize_text
from codim.datasets.table import Table, distinct_values, is_text

_FEW = 10  # different values
_FIRST_ROWS = 200  # they mostly settle the decimal mark
_ADORNED = re.compile(r"[\W_]{0,3}\d+([.,' ]\d{3})*([.,]\d+)?\D{0,12}")  # 5% or 12 kg
_TWO_WAY = r"[-+−]?[1-9][0-9]{{0,2}}[{}][0-9]{{3}}"  # 1,000 is one or a thousand
_ENGLISH_AMOUNT = re.compile(r"[$£][-(]?[0-9]+,[0-9]{3}")


class _TextColumn:
    """A column of text. Row i is `written[codes[i]]`, so each different cell is examined once."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, self.written = distinct_values(column)

    @cached_property
    def currencies(self) -> list[str]:
        """The signs of the column's amounts of money."""
        text = "".join(self.written)
        signs = [sign for sign in CURRENCIES if sign in text]
        return [sign for sign in signs if any(sign in cell and is_amount(cell.strip()) for cell in self.written)]

    @cached_property
    def cells(self) -> list[str]:
        """The different cells without spaces around them, and without the sign of a single currency."""
        cells = [cell.strip() for cell in self.written]
        return list(map(strip_currency, cells)) if len(self.currencies) == 1 else cells

    def rows_where(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        return np.array([bool(test(cell)) for cell in self.cells])[self.codes]

    def is_english(self) -> bool:
        """Whether the column has amounts written as $1,250 or £1,250, in which the comma can only part thousands."""
        return len(self.currencies) == 1 and any(map(_ENGLISH_AMOUNT.search, self.written))

    def votes(self, rows: int | None) -> Counter[str]:
        """Count the first `rows` by the decimal mark that they need, if most of them are numbers."""
        votes, balance = Counter[str](), 0
        codes, counts = np.unique(self.codes[:rows], return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            cell = self.cells[code]
            if cell.casefold() not in MISSING:
                balance += count if is_number(cell) else -count
            if mark := needed_mark(cell):
                votes[mark] += count
        return votes if balance > 0 else Counter()

    def is_meant_as_numbers(self) -> bool:
        """Tell numbers with some stray cells or with units from words, and from codes of which some are all digits."""
        is_present = np.array([cell.casefold() not in MISSING for cell in self.cells])
        cells, counts = np.array(self.cells, object)[is_present].tolist(), np.bincount(self.codes)[is_present]
        numeric = list(map(is_number, cells))
        share, words = np.average(numeric, weights=counts), numeric.count(False)
        if share >= 0.9 or (words <= _FEW and (share >= 0.5 or sum(numeric) > words)):
            return True
        adorned = [bool(_ADORNED.fullmatch(cell)) for cell in cells]
        if len(cells) <= _FEW:  # "1st" and "36 months" are fair categories
            adorned = [is_adorned and _has_sign(cell) for is_adorned, cell in zip(adorned, cells, strict=True)]
        return bool(np.average(adorned, weights=counts) >= 0.9)


class Values:
    """A reader of the columns at `places`, which share one decimal mark: the one that most of their numbers need."""

    def __init__(self, table: Table, names: list[str], places: list[int], decimal: str | None) -> None:
        self.table, self.names, self.is_told = table, names, bool(decimal)
        self.notes: list[str] = []
        self.faults: list[str] = []
        self.texts = {place: _TextColumn(table.columns[place]) for place in places if is_text(table.columns[place])}
        self.mark = decimal or table.decimal or self._decimal_mark()
        if self.mark == ",":
            self.notes.append("Commas in numbers were read as decimal marks.")

    def numbers(self, place: int, strays: Literal["judge", "refuse", "accept"]) -> NDArray | None:
        """A column's numbers (n,), or None if it holds something else.

        A stray cell is one that is neither a number nor missing. To "accept" strays makes their column text, to
        "refuse" them makes them infinite, and to "judge" them does that only if the column is meant as numbers.
        """
        if place not in self.texts:
            return _typed_numbers(self.table.columns[place])
        text = self.texts[place]
        if strays == "accept" and len(text.currencies) == 1:
            return None
        if (values := _bare_numbers(text.written, self.mark)) is not None:
            del self.texts[place]  # nothing is left to check
            return values[text.codes]
        values = np.array([parse_number(cell, self.mark) for cell in text.cells])
        has_strays = np.isinf(values).any()
        if has_strays and (strays == "accept" or (strays == "judge" and not text.is_meant_as_numbers())):
            return None
        return values[text.codes]

    def check_numbers(self, place: int, numbers: NDArray) -> NDArray:
        """Add a column's stray cells and doubtful separators to the faults. Return its `numbers`, with 0 for strays."""
        if place not in self.texts:
            return numbers
        name, text, is_stray = self.names[place], self.texts[place], np.isinf(numbers)
        if len(text.currencies) > 1:
            signs = " and ".join(text.currencies)
            self.faults.append(f"{self.table.source}, column {name!r} mixes {signs}. Use one currency.")
        elif is_stray.any():
            self._report_strays(place, np.flatnonzero(is_stray))
        elif not self.is_told:
            self._check_thousands(place, numbers)
        return np.where(is_stray, 0, numbers)

    def categories(self, place: int, trained: Sequence[Any] = ()) -> tuple[NDArray, list[Any]]:
        """Each row's index (n,), NaN if it is missing, and the values. They have the type of those `trained` on."""
        text = self.texts.get(place)
        codes, written = (text.codes, text.written) if text else distinct_values(self.table.columns[place])
        is_words = any(isinstance(each, str) for each in trained)
        if is_words:
            written = list(map(text_of, written))
        blank = ("",) if self.table.is_typed else BLANK
        keys = [normalize_text(each) if isinstance(each, str) else each for each in written]
        keys = [None if isinstance(key, str) and key.casefold() in blank else key for key in keys]
        is_truth = {str(key).casefold() for key in keys if key is not None} <= {"true", "false"}
        if is_truth and not (self.table.is_typed or is_words):
            written = keys = [None if key is None else str(key).casefold() == "true" for key in keys]
        elif trained and not is_words:  # numbers that were declared as categories
            by_text = {text_of(each): each for each in trained}
            written = keys = [by_text.get(text_of(key), key) for key in keys]
        # A user's pipeline knows a value as the file mostly spells it, spaces and all.
        rising = np.argsort(np.bincount(codes), kind="stable").tolist()
        spelling = {keys[code]: written[code] for code in rising if keys[code] is not None}
        number = {key: index for index, key in enumerate(spelling)}
        return np.array([number.get(key, np.nan) for key in keys], float)[codes], list(spelling.values())

    def _report_strays(self, place: int, rows: NDArray) -> None:
        name, text, other = self.names[place], self.texts[place], OTHER_MARK[self.mark]
        cell = text.cells[text.codes[rows[0]]]
        more = f", nor are {len(rows) - 1:,} more of its cells" if len(rows) > 1 else ""
        if is_number(cell):
            remedy = (
                f"Its decimal mark is {other!r}: write all numbers one way, or pass --decimal {other} for the file."
            )
        else:
            remedy = (
                f"Mend it, leave the column out with --ignore {quote(name)}, or pass --keep {quote(name)} if its "
                "values are categories."
            )
        self.faults.append(f"{self.table.where(rows[0], name)}: {cell[:60]!r} is not a number{more}. {remedy}")

    def _check_thousands(self, place: int, numbers: NDArray) -> None:
        text, other = self.texts[place], OTHER_MARK[self.mark]
        is_grouped = text.rows_where(lambda cell: other in cell) & ~np.isnan(numbers)
        if not is_grouped.any():
            return
        # Among values such as 0.5, a lone 1,250 is more likely a slip than a thousand.
        has_fractions = any(self.mark in cell for cell in text.cells)
        is_two_way = text.rows_where(re.compile(_TWO_WAY.format(other)).fullmatch)
        if has_fractions and not text.is_english() and (is_grouped == is_two_way).all():
            self._ask_for_mark(place, int(is_grouped.argmax()))
        self.notes.append(f"In {self.names[place]!r}, {other!r} parts thousands.")

    def _decimal_mark(self) -> str:
        """The mark that most numbers need. If none needs one, a number that has two readings is a fault."""
        doubted = ".," if self.table.has_semicolons else ","
        if not any(mark in "".join(text.written) for text in self.texts.values() for mark in doubted):
            return "."
        for rows in (_FIRST_ROWS, None):
            votes = Counter[str]()
            for text in self.texts.values():
                votes += text.votes(rows)
                if rows and votes.total() > 10 * rows:
                    break
            if votes:
                return "," if votes[","] > votes["."] else "."
        for place, text in self.texts.items():
            is_two_way = text.rows_where(re.compile(_TWO_WAY.format(doubted)).fullmatch)
            if is_two_way.any() and not text.is_english() and text.rows_where(is_number).mean() > 0.5:
                self._ask_for_mark(place, row := int(is_two_way.argmax()))
                return "," if "," in text.cells[text.codes[row]] else "."
        return "."

    def _ask_for_mark(self, place: int, row: int) -> None:
        self.faults.append(
            f"{self.table.where(row, self.names[place])}: {self.table.columns[place].iloc[row]!r} may have three "
            "decimals, or count thousands. Name the file's decimal mark with --decimal , or with --decimal ."
        )


def look_alikes(values: Sequence[Any]) -> list[str]:
    """The words that differ from another only in letter case, spacing, letter width or a full stop."""
    words = sorted({normalize_text(each) for each in values if isinstance(each, str)})
    keys = [normalize_name(unicodedata.normalize("NFKC", word)).rstrip(".") for word in words]
    counts = Counter(keys)
    return [word for word, key in zip(words, keys, strict=True) if counts[key] > 1]


def _typed_numbers(column: pd.Series) -> NDArray[np.float64] | None:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal")
    if column.dtype.kind in "iuf" or (column.dtype == object and pd.api.types.infer_dtype(column) in kinds):
        return column.to_numpy(float, na_value=np.nan)
    return None


def _bare_numbers(cells: list[str], mark: str) -> NDArray[np.float64] | None:
    """The values, if Python reads every cell as a number. That is the usual case, and by far the quickest."""
    text = "".join(cells)
    if OTHER_MARK[mark] in text or "_" in text or not text.isascii():  # Python would take 1_0, and any script's digits
        return None
    try:
        return np.array([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return None


def _has_sign(cell: str) -> bool:
    """Whether a cell has a sign for per cent or for any currency."""
    return any(letter == "%" or unicodedata.category(letter) == "Sc" for letter in cell)
