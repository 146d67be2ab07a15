"""The values in a table's columns, as numbers or as categories."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from shlex import quote
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from codim.datasets import cells
from codim.datasets.cells import Column
from codim.datasets.rows import folded, plain
from codim.datasets.table import Table

_FEW = 10  # different values
_ADORNED = r"^[^\pL\p{Nd}]{0,3}\p{Nd}+([.,' ]\p{Nd}{3})*([.,]\p{Nd}+)?\P{Nd}{0,12}$"  # 5% or 12 kg


class Values:
    """Reads the columns at `places`, which share one decimal mark."""

    def __init__(self, table: Table, names: list[str], places: list[int], decimal: str | None) -> None:
        self.table, self.names, self.is_told = table, names, bool(decimal)
        self.notes: list[str] = []
        self.faults: list[str] = []
        texts = {place: table.columns[place] for place in places if cells.is_text(table.columns[place])}
        self.plain = {place: cells.plain_numbers(column) for place, column in texts.items()}
        self.coded = {place: cells.encoded(column) for place, column in texts.items() if self.plain[place] is None}
        self.currencies = {place: cells.currencies_in(written) for place, (_, written) in self.coded.items()}
        self.amounts = {place for place, signs in self.currencies.items() if len(signs) == 1}
        texts |= {place: cells.without_currency(texts[place]) for place in self.amounts}
        self.texts = texts
        self.mark = decimal or table.decimal or self._decimal_mark(texts)
        if self.mark == ",":
            self.plain = {place: cells.plain_numbers(column, ",") for place, column in texts.items()}
            self.notes.append("Commas in numbers were read as decimal marks.")

    def numbers(self, place: int, strays: Literal["judge", "refuse", "accept"]) -> NDArray | None:
        """None for a column of text, which is one with stray cells if they are accepted. Refused ones are infinite."""
        column = self.table.columns[place]
        if place not in self.plain:
            if pa.types.is_float64(kind := column.type):
                return column.to_numpy()
            if pa.types.is_decimal(kind):  # Arrow's direct way is not exact
                return cells.plain_numbers(column.cast(pa.string()))
            is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
            return column.cast(pa.float64(), safe=False).to_numpy() if is_numeric else None
        if strays == "accept" and place in self.amounts:
            return None
        if (values := self.plain[place]) is not None:
            return values
        codes, written = self.coded.get(place) or cells.encoded(column)
        written = cells.trimmed(cells.without_currency(written) if place in self.amounts else written)
        missing, values = cells.among(written, cells.MISSING), cells.numbers(written, self.mark)
        stray = np.isnan(values) & ~missing
        if stray.any() and strays != "refuse":
            present, counts = written.filter(~missing), np.bincount(codes)[~missing]
            if strays == "accept" or not _is_meant_as_numbers(present, counts):
                return None
        return np.where(stray, np.inf, values)[codes]

    def checked(self, place: int, numbers: NDArray) -> NDArray:
        """A column's `numbers`, once its stray cells and doubtful separators are among the faults."""
        if self.plain.get(place, numbers) is not None:
            return numbers
        name, column = self.names[place], cells.trimmed(self.texts[place])
        other = cells.OTHER_MARK[self.mark]
        if (signs := self.currencies.get(place, []))[1:]:
            self.faults.append(f"{self.table.source}, column {name!r} mixes {' and '.join(signs)}. Use one currency.")
            return np.where(np.isinf(numbers), 0, numbers)
        if len(strays := np.flatnonzero(np.isinf(numbers))):
            cell = column[strays[0]].as_py()
            more = f", nor are {len(strays) - 1:,} more of its cells" * (len(strays) > 1)
            remedy = (
                f"Its decimal mark is {other!r}: write all numbers one way, or pass --decimal {other} for the file."
                if cells.is_number(cell)
                else f"Mend it, leave the column out with --ignore {quote(name)}, or pass --keep {quote(name)} if its "
                "values are categories."
            )
            self.faults.append(f"{self.table.where(strays[0], name)}: {cell[:60]!r} is not a number{more}. {remedy}")
            return np.where(np.isinf(numbers), 0, numbers)
        grouped = cells.matching(column, f"[{other}]") & ~np.isnan(numbers)
        if grouped.any() and not self.is_told:
            # Among values such as 0.5, a lone 1,250 is more likely a slip than a thousand.
            has_fractions = cells.matching(column, f"[{self.mark}]").any()
            if (
                has_fractions
                and not self._is_english(place)
                and (grouped == cells.matching(column, cells.TWO_WAY.format(other))).all()
            ):
                self._ask_for_mark(place, int(grouped.argmax()))
            self.notes.append(f"In {name!r}, {other!r} parts thousands.")
        return numbers

    def categories(self, place: int, trained: Sequence[Any] = ()) -> tuple[NDArray, list[Any]]:
        """Each row's index (n,), NaN if it is missing, and the values. They have the type of those `trained` on."""
        codes, values = self.coded.get(place) or cells.encoded(self.table.columns[place])
        written, is_words = cells.listed_values(values), any(isinstance(each, str) for each in trained)
        written = list(map(cells.text_of, written)) if is_words else written
        blank = ("",) if self.table.is_typed else cells.BLANK
        keys = [plain(each) if isinstance(each, str) else each for each in written]
        keys = [None if isinstance(key, str) and key.casefold() in blank else key for key in keys]
        is_truth = {str(key).casefold() for key in keys if key is not None} <= {"true", "false"}
        if is_truth and not (self.table.is_typed or is_words):
            written = keys = [None if key is None else str(key).casefold() == "true" for key in keys]
        elif trained and not is_words:  # numbers that were declared as categories
            by_text = {cells.text_of(each): each for each in trained}
            written = keys = [by_text.get(cells.text_of(key), key) for key in keys]
        # A user's pipeline knows a value as the file mostly spells it, spaces and all.
        rising = np.argsort(np.bincount(codes), kind="stable").tolist()
        spelling = {keys[code]: written[code] for code in rising if keys[code] is not None}
        number = {key: index for index, key in enumerate(spelling)}
        return np.array([number.get(key, np.nan) for key in keys], float)[codes], list(spelling.values())

    def _decimal_mark(self, texts: dict[int, Column]) -> str:
        doubted = ".," if self.table.has_semicolons else ","
        if "." not in doubted and not any(cells.matching(values, ",").any() for _, values in self.coded.values()):
            return "."
        if mark := cells.decimal_mark(list(texts.values())):
            return mark
        for place, column in texts.items():
            doubtful = cells.matching(column := cells.trimmed(column), cells.TWO_WAY.format(doubted))
            if doubtful.any() and not self._is_english(place) and cells.matching(column, cells.ANY_NUMBER).mean() > 0.5:
                self._ask_for_mark(place, row := int(doubtful.argmax()))
                return "," if "," in column[row].as_py() else "."
        return "."

    def _is_english(self, place: int) -> bool:
        """Whether it has amounts written as $1,250 or £1,250, in which the comma can only part thousands."""
        return place in self.amounts and bool(cells.matching(self.coded[place][1], "[$£][-(]?[0-9]+,[0-9]{3}").any())

    def _ask_for_mark(self, place: int, row: int) -> None:
        self.faults.append(
            f"{self.table.where(row, self.names[place])}: {self.table.columns[place][row].as_py()!r} may have three "
            "decimals, or count thousands. Name the file's decimal mark with --decimal , or with --decimal ."
        )


def look_alikes(values: Sequence[Any]) -> list[str]:
    """The words that differ from another only in letter case, spacing, letter width or a full stop."""
    words = sorted({plain(each) for each in values if isinstance(each, str)})
    keys = [folded(unicodedata.normalize("NFKC", word)).rstrip(".") for word in words]
    counts = Counter(keys)
    return [word for word, key in zip(words, keys, strict=True) if counts[key] > 1]


def _is_meant_as_numbers(values: Column, counts: NDArray) -> bool:
    """Numbers with some stray cells or with units, as against words, or codes of which some are all digits."""
    if not cells.matching(values, "[0-9]|[^[:ascii:]]").any():  # the patterns below take milliseconds to compile
        return False
    numeric = cells.matching(values, cells.ANY_NUMBER)
    share, words = np.average(numeric, weights=counts), (~numeric).sum()
    if share >= 0.9 or (words <= _FEW and (share >= 0.5 or numeric.sum() > words)):
        return True
    adorned = cells.matching(values, _ADORNED)
    if len(values) <= _FEW:  # "1st" and "36 months" are fair categories
        adorned = adorned & cells.matching(values, r"[%\p{Sc}]")
    return bool(np.average(adorned, weights=counts) >= 0.9)
