"""Read CSV and its relatives, compressed or not, so that every complaint can name its line."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from codim.datasets.cells import OTHER_MARK, is_number, is_word, marks_in
from codim.datasets.identifiers import is_id
from codim.datasets.rows import check_size, listed, places_of
from codim.datasets.table import HEAD_LINES, Grid, Table, find_header, naming_row, position
from codim.datasets.text import text_opener
from codim.errors import UserError

_DELIMITERS = "\t;|,"  # the earlier wins a tie, since a comma may be a decimal mark
_GAPS = ["", "NA", "N/A", "NaN", "nan", "?"]  # the commonest ways to say that a number is missing
_BLOCK_CHARACTERS, _BLOCK_CELLS, _SAMPLED_CELLS, _LONG_LINE = 2**19, 2**18, 200, 5000
_READ_CHARACTERS = 2**22  # between two checks of the size
_CHARACTERS_A_COLUMN = 2**13  # Arrow's cost for each column of a block is spread over so many


def read_delimited(path: Path, label: str, encoding: str, decimal: str | None, as_text: Sequence[str]) -> Table:
    """The labels and the columns `as_text` keep their spelling. Others may be numbers already."""
    with text_opener(path, encoding) as opened:
        return _parse(str(path), opened, label, decimal, as_text)


def _parse(source: str, opened: Callable[[], TextIO], label: str, decimal: str | None, as_text: Sequence[str]) -> Table:
    """Arrow takes a regular file, numbers and all if it can. `csv` takes any other, and says what is wrong with it."""
    with opened() as file:
        head: list[str] = []
        for line in islice(file, HEAD_LINES):
            head.append(line)
            if sum(len(each) > _LONG_LINE for each in head) == 5:  # they hold the header and some rows
                break
    delimiter, ends, grid = _split_head(source, head, label)
    header = find_header(source, grid, label)
    names, above = header.names, [0, *ends][header.end]
    if _has_row_names(names, grid[header.end :], head[above:], delimiter):
        names = ["", *names]
    (target,), texts = places_of([label], names), places_of(as_text, names)
    texts.append(position(label, len(names)) if target is None else target)
    mark, numeric = _plain_columns(grid[header.end :], len(names), texts, delimiter, decimal)
    table = Table(source, names, [], "line", np.arange(0), has_semicolons=delimiter == ";", notes=header.notes)

    @contextmanager
    def rows() -> Iterator[TextIO]:
        with opened() as file:
            list(islice(file, above))
            yield file

    # Arrow cannot skip the spaces before a quote.
    spaced = delimiter == " " or any(f'{delimiter} "' in line for line in head)
    for kinds in () if spaced else dict.fromkeys([numeric, frozenset()]):
        with rows() as file:
            if cells := _regular_rows(source, file, delimiter, len(names), kinds, mark):
                numbers = above + 1 + np.arange(len(cells))
                return replace(table, columns=cells.columns, numbers=numbers, decimal=mark if kinds else None)
    with rows() as file:
        return _any_rows(table, file, delimiter, above, spaced)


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
) -> tuple[str, frozenset[int]]:
    """The decimal mark and the columns of numbers, if the first rows leave no doubt about them."""
    rows = [row for row in rows[: 1 + _SAMPLED_CELLS // width] if len(row) == width]
    columns = {place: cells for place, cells in enumerate(zip(*rows, strict=True)) if place not in texts}
    numeric = {place: cells for place, cells in columns.items() if not any(map(is_word, cells))}
    marks = set(decimal or marks_in(list(chain(*numeric.values()))[:_SAMPLED_CELLS]) or "." * (delimiter == ","))
    is_clear = len(marks) == 1 and not any(OTHER_MARK[min(marks)] in "".join(cells) for cells in numeric.values())
    return (min(marks), frozenset(p for p, cells in numeric.items() if any(cells))) if is_clear else (".", frozenset())


def _regular_rows(
    source: str, file: TextIO, delimiter: str, width: int, numeric: frozenset[int], mark: str
) -> pa.Table | None:
    """The cells, if each line is one full row with numbers in the columns `numeric`."""
    types = {str(place): pa.float64() if place in numeric else pa.string() for place in range(width)}
    size = max(_BLOCK_CHARACTERS, min(_CHARACTERS_A_COLUMN * width, 2**26))
    reading = arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=size)
    parsing = arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    converting = arrow_csv.ConvertOptions(column_types=types, check_utf8=False, null_values=_GAPS, decimal_point=mark)
    blocks: list[pa.Table] = []
    while text := file.read(max(size, _READ_CHARACTERS)) + file.readline():
        if text.startswith("\ufeff"):
            return None
        content = (text if text.endswith("\n") else text + "\n").encode()
        try:
            blocks.append(block := arrow_csv.read_csv(pa.BufferReader(content), reading, parsing, converting))
        except pa.ArrowInvalid:
            return None
        if '"' in text and (len(block) != content.count(b"\n") or "\n" in str(block[width - 1][-1].as_py())):
            return None  # a value spans lines
        check_size(source, (sum(map(len, blocks)), width - 1))
    return pa.concat_tables(blocks) if blocks else None


def _any_rows(table: Table, file: TextIO, delimiter: str, above: int, spaced: bool) -> Table:
    source, width = table.source, len(table.names)
    blocks, cells, lines, remarks, ragged, faults = [], [], [], [], list[int](), []
    for start, end, row in _records(source, file, delimiter, spaced):
        if end > start and any(_holds_rows(cell, delimiter, width) for cell in row):
            faults.append(f"{source}, line {above + start} opens a quote that swallows the lines below. Close it.")
        elif len(row) >= width and not any(map(str.strip, row[width:])):
            cells.append(row[:width])
            lines.append(above + start)
        elif any(map(is_number, row)) and not row[0].startswith("# "):
            if not ragged:
                first_ragged = row
            ragged.append(above + start)
        elif any(map(str.strip, row)):
            remarks.append(above + start)
        if len(cells) * width > _BLOCK_CELLS:
            blocks.append(_block(cells, width))
            cells = []
        check_size(source, (len(lines) + len(ragged) + len(remarks), width - 1))
    if ragged:
        found = f"{source}, line {ragged[0]} has {len(first_ragged)} cells, but the table has {width} columns."
        also = f" Other such lines: {listed(ragged[1:])}." if ragged[1:] else ""
        faults.append(f"{found} {_remedy(first_ragged, width, delimiter, bool(lines))}.{also}")
    columns = pa.concat_tables([*blocks, _block(cells, width)]).columns
    notes = table.notes + [f"Lines of remarks skipped: {listed(remarks)}."] * bool(remarks)
    return replace(table, columns=columns, numbers=np.array(lines, int), notes=notes, faults=faults)


def _remedy(row: list[str], width: int, delimiter: str, has_full_rows: bool) -> str:
    """For a `row` that does not have `width` cells."""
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
        records = list(_records(source, head, delimiter, spaced=True))
        grid = [row for _, _, row in records]
        if (named := naming_row(grid, label)) is not None and grid[named][0].strip() == "#" and delimiter == " ":
            grid[named].pop(0)  # np.savetxt writes its header as a comment
        elif named is not None:
            grid[named][0] = grid[named][0].removeprefix("# ")
        return delimiter, [end for _, end, _ in records], grid

    def fit(option: tuple[str, list[int], Grid]) -> tuple[int, int]:
        named = naming_row(grid := option[2], label)
        return 0 if named is None else len(grid[named]), sum(map(is_number, chain(*grid[-5:])))

    lines = [line for line in head if line.strip() and not line.startswith("# ")]
    counts = {each: count for each in _DELIMITERS if (count := sum(each in line for line in lines))}
    options = list(map(split, [*counts, *" " * (2 * max(counts.values(), default=0) <= len(lines))]))
    return max(options, key=fit) if options[1:] else options[0]


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    inner = cell.split("\n")[1:-1]
    return bool(inner) and all(line.count(delimiter) >= width - 1 for line in inner)


def _records(source: str, lines: Iterable[str], delimiter: str, spaced: bool) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first and last line, from 1, and its cells."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced), 1
    try:
        for cells in reader:
            check_size(source, (1, len(cells) - 1))
            yield start, reader.line_num, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{source} is not valid CSV ({error}). Is a quote left open?") from None


def _block(rows: Grid, width: int) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table([pa.array(cells, pa.string()) for cells in columns], list(map(str, range(width))))
