"""Read a CSV or TSV file, so that every complaint can name its line."""

import codecs
import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from shlex import quote
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from codim.datasets.labels import MISSING
from codim.datasets.rows import Rows, check_size, folded, listed
from codim.errors import UserError

_DELIMITERS = ",;\t|"
_TITLE_LINES, _CHUNK_CHARACTERS = 50, 2**20
_INDEX_NAME = re.compile(r"column 1|unnamed: \d+|#|(.*[ _.])?(id|index|row|no\.?|nr\.?)")
_FEWEST_COUNTED_ROWS = 8  # a shorter run of whole numbers could be chance


def read_table(
    path: Path,
    label: str | None = None,
    *,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    decimal: str = ".",
    encoding: str = "utf-8",
) -> Rows:
    """The header is the line that names the column `label`. All other columns but `ignore` are features."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with path.open(encoding=codec, newline="") as file:
            rows = _parse(path, file, label or "label", ignore, decimal)
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError as error:
        raise UserError(f"--encoding: {error}") from None
    _refuse_row_numbers(rows, keep)
    return rows


def _parse(path: Path, file: TextIO, label: str, ignore: Sequence[str], decimal: str) -> Rows:
    head = list(islice(file, _TITLE_LINES))
    start, delimiter = _find_header(path, head, label)
    below = iter(head[start:])
    header = [cell.strip() for cell in next(_records(path, below, delimiter, start))[1]]
    unread = list(below)
    above = len(head) - len(unread)
    while not header[-1]:  # spreadsheets pad their rows
        header.pop()
    names = [cell or f"column {number}" for number, cell in enumerate(header, 1)]
    target, features = _choose_columns(path, names, label, ignore)
    columns = [names[index] for index in features]
    values: list[NDArray] = []
    labels: list[str] = []
    lines, empty = unread + file.readlines(_CHUNK_CHARACTERS), 0
    while decimal == "." and lines and (plain := _plain_rows(lines, delimiter, len(names), target, features)):
        values.append(plain[0])
        labels += plain[1]
        check_size(path, (len(labels), len(features)))
        lines = file.readlines(_CHUNK_CHARACTERS)
    places = [f"line {line}" for line in range(above + 1, above + 1 + len(labels))]
    for line, cells in _records(path, chain(lines, file), delimiter, above + len(labels)):
        if not any(map(str.strip, cells)):
            empty += 1
            continue
        if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            commas = " A comma inside a value needs quotes around it." * (len(cells) > len(names))
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, but the header on line {start + 1} names "
                f"{len(names)} columns.{commas if delimiter == ',' else ''}"
            )
        if not cells[target].strip():
            raise UserError(f"{path}, line {line}, column {names[target]!r}: the label is missing.")
        values.append(_numbers([cells[index] for index in features], columns, decimal, f"{path}, line {line}"))
        labels.append(cells[target].strip())
        places.append(f"line {line}")
        check_size(path, (len(labels), len(features)))
    if not labels:
        raise UserError(f"{path} has no rows under its header on line {start + 1}.")
    left_out = [names[index] for index in sorted(set(range(len(names))) - {target, *features})]
    notes = {
        f"Lines skipped above the header: {start}.": start,
        f"Empty rows skipped: {empty}.": empty,
        f"Columns left out, as asked: {listed(left_out)}.": left_out,
    }
    noted = [note for note, applies in notes.items() if applies]
    return Rows(path, np.vstack(values), labels, places, columns, noted, left_out)


def _plain_rows(
    lines: list[str], delimiter: str, width: int, target: int, features: list[int]
) -> tuple[NDArray, list[str]] | None:
    """The values and labels, if each line is one faultless row. NumPy reads those many times faster than `csv`."""
    texts: dict[int, list[str]] = {column: [] for column in set(range(width)) - set(features)}
    keepers: dict[int | str, Callable[[str], int]] = {column: partial(_keep, kept) for column, kept in texts.items()}
    if any(line.isspace() or line.count('"') % 2 for line in lines):
        return None
    try:
        table = np.loadtxt(lines, delimiter=delimiter, comments=None, quotechar='"', converters=keepers, ndmin=2)
    except ValueError:
        return None
    whole = table.shape == (len(lines), width) and np.isfinite(table).all() and all(texts[target])
    return (table[:, features], texts[target]) if whole and '"' not in "".join(chain(*texts.values())) else None


def _keep(kept: list[str], cell: str) -> int:
    kept.append(cell.strip())
    return 0


def _records(path: Path, lines: Iterator[str], delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), above + 1
    try:
        for cells in reader:
            yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line} is not valid CSV ({error}). Is a quote left open?") from None


def _find_header(path: Path, head: list[str], label: str) -> tuple[int, str]:
    """The index and the delimiter of the widest line that names the label's column."""

    def split(wanted: str) -> dict[tuple[int, str], list[str]]:
        return {
            (index, delimiter): [cell.strip() for cell in cells if cell.strip()]
            for index, line in enumerate(head)
            if wanted in line.casefold().replace('"', "")
            for delimiter in _DELIMITERS
            if delimiter in line and len(line) < csv.field_size_limit() * line.count(delimiter)
            for _, cells in _records(path, iter([line]), delimiter, index)
        }

    splits = split(folded(label).replace('"', "").partition(" ")[0])
    naming = [key for key, cells in splits.items() if cells[1:] and folded(label) in map(folded, cells)]
    if not naming:
        widest = max(split("").values(), key=len, default=[])
        if "\0" in "".join(head):
            raise UserError(f"{path} holds NUL bytes. If it is a table, name its --encoding, such as utf-16-le.")
        shown = widest if len(widest) < 9 else [*widest[:4], "…", *widest[-3:]]
        found = f"The widest line holds {listed(shown)}. " if widest[1:] else ""
        raise UserError(
            f"{path} has no header with a column {label!r} in its first {_TITLE_LINES} lines. {found}"
            "Name the labels' column with --label; commas, semicolons, tabs or bars must part the columns."
        )
    best = max(naming, key=lambda key: len(splits[key]))
    numbers = list(takewhile(math.isfinite, (_number(cell, ".") for cell in splits[best])))
    if len(numbers) == len(splits[best]) and (np.diff(numbers) != 1).any():  # pandas numbers unnamed columns
        raise UserError(f"{path}, line {best[0] + 1} holds data, not names: add a header line.")
    return best


def _choose_columns(path: Path, names: list[str], label: str, ignore: Sequence[str]) -> tuple[int, list[int]]:
    """The indices of the label's column and of the features'."""
    keys, unwanted = list(map(folded, names)), set(map(folded, ignore))
    if repeated := [key for key, count in Counter(keys).items() if count > 1 and key not in unwanted]:
        raise UserError(f"{path} has several columns called {listed(repeated)}: rename them.")
    excluded = {folded(label), *unwanted}
    features = [index for index, key in enumerate(keys) if key not in excluded]
    if not features:
        raise UserError(f"{path} has no column of features.")
    return keys.index(folded(label)), features


def _number(cell: str, decimal: str) -> float:
    """NaN for all but plain numbers. Python itself would read 1_2 as 12."""
    if "_" in cell or (decimal == "," and "." in cell):
        return math.nan
    try:
        return float(cell.replace(decimal, ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _numbers(cells: list[str], columns: list[str], decimal: str, where: str) -> NDArray:
    try:
        plain = decimal == "." and "_" not in "".join(cells)
        values = np.array(cells, float) if plain else None
    except ValueError:
        values = None
    if values is None:
        values = np.array([_number(cell, decimal) for cell in cells])
    if (finite := np.isfinite(values)).all():
        return values
    cell, column = cells[finite.argmin()].strip(), columns[finite.argmin()]
    other, leave_out = "," if decimal == "." else ".", f"leave the column out with --ignore {quote(column)}"
    if folded(cell) in MISSING:
        fault = f"the value is missing ({cell!r}). Fill it in, delete the row, or {leave_out}."
    elif math.isfinite(_number(cell, other)):
        fault = (
            f"{cell!r} has a {other!r}. If that is the decimal mark, pass --decimal {other} and "
            "if it parts thousands, save the numbers without it."
        )
    else:
        fault = f"{cell[:60]!r} is not a plain, finite number. Remove text and separators, or {leave_out}."
    raise UserError(f"{where}, column {column!r}: {fault}")


def _refuse_row_numbers(rows: Rows, keep: Sequence[str]) -> None:
    """In a file sorted by class, row numbers would separate the classes all by themselves."""
    if len(rows.x) < _FEWEST_COUNTED_ROWS:
        return
    top = np.sort(rows.x[:100], axis=0)
    for index in np.flatnonzero((top == top.round()).all(0) & (top[1:] > top[:-1]).all(0)):
        name, values = (rows.columns or [])[index], rows.x[:, index]
        if folded(name) in map(folded, keep):
            continue
        gaps = np.diff(np.sort(values))
        distinct_and_whole = gaps.all() and (values == values.round()).all()
        counts = (gaps == 1).all() or (np.diff(values) > 0).all()
        if distinct_and_whole and (counts or _INDEX_NAME.fullmatch(folded(name))):
            raise UserError(
                f"{rows.path}, column {name!r} looks like row numbers, which would distort every distance. "
                f"Pass --ignore {quote(name)}, or --keep {quote(name)} if it is a feature."
            )
