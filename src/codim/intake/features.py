"""Turn a table's columns into numbers and categories, and leave out those that are no features."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from shlex import quote
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.errors import UserError
from codim.intake.rows import Rows, join_names, normalize_name, normalize_text, places_of, refuse
from codim.intake.tables import (
    BLANK,
    BY_POSITION,
    CURRENCIES,
    MISSING,
    OTHER_MARK,
    Table,
    as_text,
    distinct_values,
    is_amount,
    is_id,
    is_number,
    is_text,
    is_word,
    may_count_rows,
    needed_mark,
    parse_number,
    position,
    strip_currency,
    text_of,
)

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


MOST_CATEGORIES = 100
_LEFT_OUT = {
    "asked": "Columns left out, as asked: {}.",
    "index": "Columns left out as an index or IDs: {}. --keep makes one a feature.",
    "text": "Columns left out as free text: {}. --keep makes categories of one.",
    "empty": "Columns left out as empty: {}.",
    "other": "Columns left out as neither numbers nor text: {}.",
}


@dataclass(frozen=True)
class Choices:
    """The options of `read_data` that bear on a table's columns."""

    label: str | None = None
    id: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    decimal: str | None = None


def rows_of(table: Table, label: str, choices: Choices, like: Rows | None = None) -> Rows:
    """Turn a table into rows of features. Test rows take the columns of the training rows, which are `like`."""
    if not len(table.frame):
        refuse(table.faults or [f"{table.source} has no rows under its header."])
    return ColumnTyper(table, label, choices, like if like and like.columns else None).rows()


class ColumnTyper:
    """The choice of what each column of one table becomes, with the notes and faults that it leads to."""

    def __init__(self, table: Table, label: str, choices: Choices, like: Rows | None) -> None:
        self.table, self.choices, self.like = table, choices, like
        self.notes, self.faults = list(table.notes), list(table.faults)
        self.names = [name or f"column {number}" for number, name in enumerate(table.names, 1)]
        self.target = self._label_column(label)
        self.id = next(iter(self._places_named("id", [choices.id] if choices.id else [])), None)
        self.kept = self._places_named("keep", choices.keep)
        ignored = {normalize_name(self.names[place]) for place in self._places_named("ignore", choices.ignore)}
        self.ignored = {place for place, name in enumerate(self.names) if ignored and normalize_name(name) in ignored}
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.categories: dict[str, list[Any]] = {}

    def rows(self) -> Rows:
        labels = self._labels()
        table, others = self.table, [place for place in range(len(self.names)) if place not in (self.target, self.id)]
        self.left_out["asked"] = [self.names[place] for place in others if place in self.ignored]
        others = [place for place in others if place not in self.ignored]
        keys = Counter(normalize_name(self.names[place]) for place in (self.target, *others))
        if repeated := [key for key, count in keys.items() if count > 1]:
            refuse([*self.faults, f"{table.source} has several columns called {join_names(repeated)}: rename them."])
        if self.like:
            others = self._match_columns(others, self.like)
        values = Values(table, self.names, others, self.choices.decimal)
        found = {self.names[place]: x for place in others if (x := self._feature(place, values)) is not None}
        self.notes, self.faults = self.notes + values.notes, self.faults + values.faults
        if len(found) == len(self.categories):
            refuse(self.faults or [f"{table.source} has no column of numbers, which is what an attack can change."])
        if not self.like:
            self.notes += [
                _LEFT_OUT[why].format(join_names(names, 20)) for why, names in self.left_out.items() if names
            ]
        x, label = np.array(list(found.values())).T, self.names[self.target]
        rows = Rows(table.source, x, labels, table.places(), list(found), self.categories, label)
        if self.id is not None:
            rows = replace(rows, id=self.names[self.id], ids=as_text(table.columns[self.id]))
        return replace(rows, notes=self.notes, faults=self.faults)

    def _label_column(self, label: str) -> int:
        names = self.names
        named = [place for place, name in enumerate(self.table.names) if name and name not in self.table.index]
        width = named[-1] + 1 if named else len(names)  # padding and an index do not count as the last column
        (place,) = places_of([label], names)
        if place is None and (place := position(label, width)) is None:
            raise UserError(
                f"{self.table.source} has no column {label!r}. Its columns are {join_names(names, 20)}. "
                f"Name one with --label, or {BY_POSITION}."
            )
        if normalize_name(names[place]) != normalize_name(label):
            self.notes.append(f"The labels are in {names[place]!r}.")
        return place

    def _places_named(self, option: str, wanted: Sequence[str]) -> set[int]:
        places = places_of(wanted, self.names)
        unknown = [name for name, place in zip(wanted, places, strict=True) if place in (None, self.target)]
        if unknown and not self.like:
            self.faults.append(
                f"--{option} names {join_names(unknown)}, but {self.table.source} has no such column beside its "
                f"labels. Its columns are {join_names(self.names, 20)}."
            )
        return {place for place in places if place is not None and place != self.target}

    def _labels(self) -> pd.Categorical:
        """Read the labels, and remove the rows with no number and no class, such as a line of units or a footnote."""
        table, name = self.table, self.names[self.target]
        codes, values = distinct_values(table.columns[self.target])
        written = [normalize_text(text_of(value)) for value in values]
        labels = pd.Categorical(written).take(codes)
        if table.is_typed:
            return labels
        is_doubtful = name in written or any(map(is_number, self.names[:3]))
        if is_doubtful and not is_number(name) and not self._has_words_above_numbers():
            if name in written:
                raise UserError(f"{table.source} has no header: {name!r} is one of its labels. So {BY_POSITION}.")
            self.notes.append(f"The row that holds {name!r} was taken as the header, although it holds numbers.")
        is_classless = [label == name or not re.search(r"\w|^[-+]$", label) for label in written]
        is_odd = (np.bincount(codes) == 1) | is_classless
        if len(rows := _rows_without_numbers(table, np.flatnonzero(is_odd[codes]))):
            where = join_names([f"{table.unit} {number}" for number in table.frame.index[rows]], quoted=False)
            self.notes.append(f"Rows skipped, since they hold no number and no class: {where}.")
            others = np.delete(np.arange(len(labels)), rows)
            self.table, labels = replace(table, frame=table.frame.iloc[others]), labels[others]
        if not len(labels):
            refuse([*self.faults, f"{table.source} has no rows of numbers under its header."])
        return labels

    def _has_words_above_numbers(self) -> bool:
        below = (column.head() for name, column in zip(self.names, self.table.columns, strict=True) if is_word(name))
        return any(is_number(cell) for column in below for cell in as_text(column))

    def _match_columns(self, others: list[int], like: Rows) -> list[int]:
        """Find the training rows' columns among `others`, in their order."""
        wanted = like.columns or []
        places = places_of(wanted, [self.names[place] for place in others])
        if lacking := [name for name, place in zip(wanted, places, strict=True) if place is None]:
            refuse(
                [*like.faults, f"{self.table.source} lacks the columns {join_names(lacking)}, which {like.source} has."]
            )
        matched = [others[place] for place in places if place is not None]
        if matched != sorted(matched):
            self.notes.append("Its columns are in another order, and were matched by name.")
        if extra := sorted(set(others) - set(matched)):
            self.notes.append(f"Columns left out: {join_names([self.names[place] for place in extra])}.")
        for name, place in zip(wanted, matched, strict=True):
            self.names[place] = name
        return matched

    def _feature(self, place: int, values: Values) -> NDArray | None:
        """A column's numbers, or its categories' indices. None if it is left out."""
        name, is_kept = self.names[place], place in self.kept
        if self.like and name in self.like.categories:
            return self._categories(place, values, self.like.categories[name])
        numbers = values.numbers(place, strays="refuse" if self.like else "accept" if is_kept else "judge")
        if self.like:
            if numbers is None:
                self.faults.append(f"{self.table.source}, column {name!r} must hold numbers, as in the training rows.")
            return np.zeros(len(self.table.frame)) if numbers is None else values.check_numbers(place, numbers)
        if numbers is not None and math.isnan(numbers[0]) and np.isnan(numbers).all():
            if self.table.names[place]:  # one without a name only pads the table
                self.left_out["empty"].append(name)
            return None
        is_index = (place == 0 and not self.table.names[0]) or name in self.table.index
        if not is_kept and (is_index or is_id(name, numbers)):
            self.left_out["index"].append(name)
            return None
        if numbers is None:
            return self._categories(place, values)
        if not is_kept and may_count_rows(name, numbers):
            self.faults.append(
                f"{self.table.source}, column {name!r} looks like row numbers, which would distort every distance. "
                f"Pass --id {quote(name)} or --ignore {quote(name)}, or --keep {quote(name)} if it is a feature."
            )
        return values.check_numbers(place, numbers)

    def _categories(self, place: int, values: Values, trained: Sequence[Any] = ()) -> NDArray | None:
        name, column = self.names[place], self.table.columns[place]
        is_declared = bool(trained) or isinstance(column.dtype, pd.CategoricalDtype)
        if not (is_declared or is_text(column) or column.dtype.kind == "b"):
            self.left_out["other"].append(name)
            return None
        codes, known = values.categories(place, trained)
        is_free = len(known) > min(MOST_CATEGORIES, max(np.isfinite(codes).sum() // 2, 2))
        if not (known or trained) or (is_free and not is_declared and place not in self.kept):
            self.left_out["text" if known else "empty"].append(name)
            return None
        if place not in self.kept and (alike := look_alikes([*trained, *known])):
            self.faults.append(
                f"{self.table.source}, column {name!r}: {join_names(alike)} look like spellings of one category. "
                f"Mend them, or pass --keep {quote(name)} if they are different."
            )
        self.categories[name] = known
        return codes


def _rows_without_numbers(table: Table, rows: NDArray) -> NDArray:
    for column in table.columns:
        if not len(rows):
            break
        cells = column.iloc[rows]
        has_number = cells.map(is_number) if is_text(column) else cells.notna()
        rows = rows[~has_number.to_numpy(bool)]
    return rows
