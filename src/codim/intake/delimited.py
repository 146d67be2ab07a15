"""Open text, compressed or not, and read CSV and its relatives so that every complaint can name its line."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from codim.errors import UserError
from codim.intake.rows import MOST_BYTES, MOST_ROWS, MOST_VALUES, check_size, join_names, places_of, too_large
from codim.intake.tables import (
    HEAD_LINES,
    OTHER_MARK,
    Grid,
    Table,
    find_header,
    is_id,
    is_number,
    is_word,
    naming_row,
    needed_mark,
    position,
)

LONGEST_LINE = 2**24  # bytes, which gives the most features 80 each
_MOST_LINES = 25 * MOST_ROWS  # a cell may span lines


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UserError(f"{path} is an archive of {len(names):,} files. Unpack it, and name a file or a folder.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _only_member,
}


@contextmanager
def text_opener(path: Path, encoding: str) -> Iterator[Callable[[], TextIO]]:
    """A function that opens the text at its start. What goes wrong in reading it becomes a `UserError`."""
    opened = OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError as error:
        raise UserError(f"--encoding: {error}") from None
    try:
        with opened(path) as file:
            start = file.read(64)
            if codec == "utf-8-sig" and b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise UserError(
                    f"{path} is a binary file, in a format that codim does not read or under the wrong extension. "
                    "(If it is a table of text after all, name its --encoding, such as utf-16-le.)"
                )
            _check_extent(path, file)
        yield lambda: io.TextIOWrapper(opened(path), codec)
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def _check_extent(path: Path, file: Any) -> None:
    """Pass over the bytes without keeping any, since a small file may unpack to any size."""
    size, unbroken, counts = 0, 0, Counter[bytes]()
    while block := file.read(2**18):
        counts.update({mark: block.count(mark) for mark in (b"\n", b"\r", b",", b";", b"\t", b"|") if mark in block})
        size += len(block)
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if unbroken > LONGEST_LINE:
            raise too_large(path, f"a line of more than {LONGEST_LINE:,} bytes", "give each row a line of its own")
        if size > MOST_BYTES:
            raise too_large(path, f"more than {MOST_BYTES / 1e9:g} GB of text")
        if max(counts[b"\n"], counts[b"\r"]) > _MOST_LINES:
            raise too_large(path, f"more than {_MOST_LINES:,} lines")
        if max(counts.values(), default=0) > MOST_VALUES + _MOST_LINES:
            raise too_large(path, f"more than {MOST_VALUES:,} cells")


_DELIMITERS = "\t;|,"  # the earlier wins a tie, since a comma may be a decimal mark
_NO_NUMBER = ["", "NA", "N/A", "NaN", "nan", "?"]  # the commonest ways to say that a number is missing
_SAMPLED_CELLS, _LONG_LINE = 200, 5000
_BLOCK_CELLS = 2**16  # between two checks of the size


def read_delimited(path: Path, label: str, encoding: str, decimal: str | None, as_text: Sequence[str]) -> Table:
    """Read a table of text. The labels and the columns `as_text` keep their spelling, and others may be numbers."""
    source = str(path)
    with text_opener(path, encoding) as open_text:
        with open_text() as file:
            head = _first_lines(file)
        delimiter, ends, grid = _split_head(source, head, label)
        header = find_header(source, grid, label)
        names, above, first_rows = header.names, [0, *ends][header.end], grid[header.end :]
        if _has_row_names(names, first_rows, head[above:], delimiter):
            names = ["", *names]
        (target,) = places_of([label], names)
        texts = [*places_of(as_text, names), position(label, len(names)) if target is None else target]
        mark, numeric = _plain_columns(first_rows, len(names), texts, delimiter, decimal)
        skips_spaces = delimiter == " " or any(f'{delimiter} "' in line for line in head)
        # If a column turns out to hold more than plain numbers, all cells are read again as text, to be examined.
        for as_numbers in (numeric, set()):
            with open_text() as file:
                rows = _FullRows(source, file, above, len(names), delimiter, skips_spaces)
                frame = _read_cells(rows, as_numbers, mark)
            if all(dtype.kind in "iuf" for place, dtype in enumerate(frame.dtypes) if place in as_numbers):
                break
    return Table(
        source,
        names,
        frame.set_axis(np.array(rows.lines, int)),
        "line",
        has_semicolons=delimiter == ";",
        decimal=mark if as_numbers else None,
        notes=header.notes + rows.notes(),
        faults=rows.faults(),
    )


def _read_cells(rows: _FullRows, numeric: set[int], mark: str) -> pd.DataFrame:
    """Parse the columns `numeric` as numbers where that is possible, and the others as text."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            rows,
            sep=rows.delimiter,
            names=range(rows.width),
            dtype={place: "str" for place in range(rows.width) if place not in numeric},
            na_values=dict.fromkeys(numeric, _NO_NUMBER),
            keep_default_na=False,
            decimal=mark,
            skipinitialspace=rows.skips_spaces,
            skip_blank_lines=False,
        )


class _FullRows(io.TextIOBase):
    """A file for pandas with only the rows that fill the table, since it would pad a short row and number no lines.

    `lines` has the line of each row that was passed on. The other lines become notes and faults.
    """

    def __init__(self, source: str, file: TextIO, above: int, width: int, delimiter: str, skips_spaces: bool) -> None:
        self.source, self.width, self.delimiter, self.skips_spaces = source, width, delimiter, skips_spaces
        self.lines: list[int] = []
        self.remarks: list[int] = []
        self.ragged: list[int] = []
        self.first_ragged: list[str] = []
        self.open_quotes: list[int] = []
        self._rows = self._rows_in(islice(enumerate(file, 1), above, None))

    def read(self, size: int | None = -1, /) -> str:
        text = "".join(islice(self._rows, 1 + _BLOCK_CELLS // self.width))
        self._check_size()
        return text

    def notes(self) -> list[str]:
        return [f"Lines of remarks skipped: {join_names(self.remarks)}."] if self.remarks else []

    def faults(self) -> list[str]:
        swallows = "opens a quote that swallows the lines below. Close it."
        faults = [f"{self.source}, line {number} {swallows}" for number in self.open_quotes]
        if self.ragged:
            (first, *others), row = self.ragged, self.first_ragged
            found = f"{self.source}, line {first} has {len(row)} cells, but the table has {self.width} columns."
            also = f" Other such lines: {join_names(others)}." if others else ""
            faults.append(f"{found} {_remedy(row, self.width, self.delimiter, bool(self.lines))}.{also}")
        return faults

    def _rows_in(self, lines: Iterator[tuple[int, str]]) -> Iterator[str]:
        delimiter, gaps = self.delimiter, self.width - 1
        for number, line in lines:
            is_plain = delimiter != " " and line.count(delimiter) == gaps and '"' not in line
            row = line if is_plain else self._examine(number, line, lines)
            if row is not None:
                self.lines.append(number)
                yield row

    def _examine(self, number: int, line: str, below: Iterator[tuple[int, str]]) -> str | None:
        """The text of the row that starts with `line`, or None if it is no row. An open quote takes lines `below`."""
        lines = chain([line.removesuffix("\n") + "\n"], (text for _, text in below))
        count, cells = next(_records(self.source, lines, self.delimiter, self.skips_spaces))
        if count == 1 and len(cells) == self.width and not cells[-1].endswith("\n"):
            return line
        if count > 1 and any(_holds_rows(cell, self.delimiter, self.width) for cell in cells):
            self.open_quotes.append(number)
        elif len(cells) >= self.width and not any(map(str.strip, cells[self.width :])):  # spreadsheets pad their rows
            return self._quote(cells[: self.width])
        elif not cells:
            return self._quote([""] * self.width)
        elif any(map(is_number, cells)) and not cells[0].startswith("# "):
            self.first_ragged = self.first_ragged or cells
            self.ragged.append(number)
        elif any(map(str.strip, cells)):
            self.remarks.append(number)
        self._check_size()
        return None

    def _quote(self, cells: list[str]) -> str:
        return self.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"

    def _check_size(self) -> None:
        check_size(self.source, (len(self.lines) + len(self.ragged) + len(self.remarks), self.width - 1))


def _first_lines(file: TextIO) -> list[str]:
    head: list[str] = []
    for line in islice(file, HEAD_LINES):
        head.append(line)
        if sum(len(each) > _LONG_LINE for each in head) == 5:  # they hold the header and some rows
            break
    return head


def _has_row_names(names: list[str], rows: Grid, lines: list[str], delimiter: str) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R's write.table has it.

    A delimiter inside a value would lengthen the rows too, but not among tabs, nor if the writer uses quotes.
    """
    rows = [row for row in rows if any(row)]
    firsts = [row[0] for row in rows]
    if {len(row) for row in rows} != {len(names) + 1} or not names[0] or not any(row[-1].strip() for row in rows):
        return False
    if len(set(firsts)) < len(firsts) or not all(first.isdigit() or is_word(first) for first in firsts):
        return False
    counts = firsts == [str(number + 1) for number in range(len(firsts))] and not is_id(names[0], None)
    return counts or delimiter == "\t" or all(line.startswith('"') for line in lines if line.strip())


def _plain_columns(
    rows: Grid, width: int, texts: list[int | None], delimiter: str, decimal: str | None
) -> tuple[str, set[int]]:
    """The decimal mark and the columns of numbers, if the first rows leave no doubt about them."""
    rows = [row for row in rows[: 1 + _SAMPLED_CELLS // width] if len(row) == width]
    columns = {place: cells for place, cells in enumerate(zip(*rows, strict=True)) if place not in texts}
    numeric = {place: cells for place, cells in columns.items() if not any(map(is_word, cells))}
    sample = list(chain(*numeric.values()))
    marks = {decimal} if decimal else set(filter(None, map(needed_mark, sample[:_SAMPLED_CELLS])))
    if not marks and delimiter == ",":
        marks = {"."}
    if len(marks) != 1 or OTHER_MARK[mark := marks.pop()] in "".join(sample):
        return ".", set()
    return mark, {place for place, cells in numeric.items() if any(cells)}


def _remedy(row: list[str], width: int, delimiter: str, has_full_rows: bool) -> str:
    """Say how to mend a `row` that does not have `width` cells."""
    if len(row) < width:
        return "Complete or delete it"
    if sum(bool(cell.strip()) for cell in row) == width:
        name = "tabs" if delimiter == "\t" else f"delimiters {delimiter!r}"
        return (
            f"It has doubled {name}, which may mark an empty cell or only align the columns. If they align them, "
            f"make each run a single one, as tr -s {delimiter!r} does"
        )
    if len(row) == width + 1 and not has_full_rows:
        return "If the header lacks a column, such as the rows' names, add it. If a value holds the delimiter, quote it"
    return "Put quotes around a value that holds the delimiter"


def _split_head(source: str, head: list[str], label: str) -> tuple[str, list[int], Grid]:
    """The delimiter, and the last line and the cells of each record."""

    def split(delimiter: str) -> tuple[str, list[int], Grid]:
        records = list(_records(source, head, delimiter, skips_spaces=True))
        grid = [row for _, row in records]
        if (named := naming_row(grid, label)) is not None and grid[named][0].strip() == "#" and delimiter == " ":
            grid[named].pop(0)  # np.savetxt writes its header as a comment
        elif named is not None:
            grid[named][0] = grid[named][0].removeprefix("# ")
        return delimiter, [end for end, _ in records], grid

    def fit(option: tuple[str, list[int], Grid]) -> tuple[int, int]:
        """The width of the row that names the labels, and then the count of numbers in the last rows."""
        _, _, grid = option
        named = naming_row(grid, label)
        width = 0 if named is None else len(grid[named])
        return width, sum(map(is_number, chain(*grid[-5:])))

    lines = [line for line in head if line.strip() and not line.startswith("# ")]
    counts = {each: sum(each in line for line in lines) for each in _DELIMITERS}
    candidates = [each for each, count in counts.items() if count]
    if 2 * max(counts.values()) <= len(lines):  # no other delimiter is on most lines
        candidates.append(" ")
    options = list(map(split, candidates))
    return max(options, key=fit) if len(options) > 1 else options[0]


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    inner = cell.split("\n")[1:-1]
    return bool(inner) and all(line.count(delimiter) >= width - 1 for line in inner)


def _records(source: str, lines: Iterable[str], delimiter: str, skips_spaces: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record's last line, from 1, and its cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces)
    try:
        for cells in reader:
            check_size(source, (1, len(cells) - 1))
            yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{source} is not valid CSV ({error}). Is a quote left open?") from None
