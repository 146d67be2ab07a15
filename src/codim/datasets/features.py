"""Which of a table's columns are numbers, which are categories, and which are no features at all."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.datasets.cells import is_number, is_word, text_of
from codim.datasets.identifiers import is_id, may_count_rows
from codim.datasets.rows import Rows, join_names, normalize_name, normalize_text, places_of, refuse
from codim.datasets.table import BY_POSITION, Table, as_text, distinct_values, is_text, position
from codim.datasets.values import Values, look_alikes
from codim.errors import UserError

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
                f"--{option} names {join_names(unknown)}, but {self.table.source} has no such column beside its labels. "
                f"Its columns are {join_names(self.names, 20)}."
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
