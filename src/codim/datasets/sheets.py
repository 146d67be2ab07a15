"""Read a workbook of Excel or LibreOffice."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from codim.datasets.cells import text_of
from codim.datasets.rows import check_size, join_names
from codim.datasets.table import HEAD_LINES, Table, find_header, naming_row
from codim.errors import UserError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, label: str) -> Table:
    """Read the first visible sheet that names the label's column, or else the largest.

    Calamine is called directly, since `pandas.read_excel` would spell out every cell before the size can be checked.
    """
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except (CalamineError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}") from None
    if not (sheets := {name: sheet for name, sheet in sheets.items() if sheet.height}):
        raise UserError(f"{path} is empty.")
    heads = {
        name: [list(map(text_of, row)) for row in sheet.to_python(nrows=HEAD_LINES)] for name, sheet in sheets.items()
    }
    naming = [name for name, head in heads.items() if naming_row(head, label) is not None]
    name = naming[0] if naming else max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    sheet, header = sheets.pop(name), find_header(str(path), heads[name], label)
    check_size(path, (sheet.height - header.end, sheet.width - 1))
    rows = sheet.to_python()[header.end :]
    first = (sheet.start or (0, 0))[0] + header.end + 1
    frame = pd.DataFrame(dict(enumerate(map(_sheet_column, zip(*rows, strict=True)))), range(first, first + len(rows)))
    names, notes = header.names + [""] * (frame.shape[1] - len(header.names)), header.notes
    if sheets:
        notes.append(f"The sheet {name!r} was read, and not {join_names(list(sheets))}.")
    return Table(str(path), names, frame, "row", notes=notes)


def _sheet_column(cells: tuple[Any, ...]) -> Any:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return [math.nan if cell == "" else float(cell) for cell in cells]
    return pd.array(list(map(text_of, cells)), "str")
