"""Read the tables whose cells have types, and hand every other kind of data to its reader."""

import csv
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pyarrow import ArrowException, parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from scipy.io import arff

from codim.errors import UserError
from codim.intake.arrays import array_rows, labels_of, read_arrays, read_images
from codim.intake.delimited import OPENERS, read_delimited, text_opener
from codim.intake.features import Choices, rows_of
from codim.intake.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, idx_files
from codim.intake.rows import MOST_BYTES, MOST_VALUES, Rows, check_size, join_names, too_large
from codim.intake.tables import HEAD_LINES, Table, find_header, naming_row, text_of
from codim.points import as_array


def read_parquet(path: Path) -> Table:
    """Read a Parquet file, once its footer shows that it is within the limits. Rows are named by their position."""
    try:
        with parquet.ParquetFile(path) as file:
            footer, about = file.metadata, file.schema_arrow.pandas_metadata or {}
        check_size(path, (footer.num_rows, footer.num_columns - 1))
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        values = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
        size = sum(group.total_byte_size for group in groups)
        if values > MOST_VALUES + footer.num_rows or size > MOST_BYTES:  # in lists, or in long text
            raise too_large(path, f"{values:,} values in {size / 1e9:.1f} GB", "leave its largest columns out")
        # pandas cannot restore every type that it notes. A long ID keeps its digits, even beside a null.
        options = {"ignore_metadata": True, "integer_object_nulls": True}
        frame = pd.read_parquet(path, use_threads=False, to_pandas_kwargs=options)
    except (ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    # Parquet itself keeps categories only if they are text.
    categorical = {each["field_name"] for each in about.get("columns", ()) if each["pandas_type"] == "categorical"}
    frame = frame.astype({name: "category" for name in frame.columns if name in categorical})
    index = [name for name in about.get("index_columns", ()) if isinstance(name, str)]
    return replace(read_frame(frame, str(path)), index=index)


def read_frame(frame: pd.DataFrame, source: str) -> Table:
    """Read a DataFrame. Its index names the rows, unless that repeats or only counts. Named levels are columns too."""
    check_size(source, (len(frame), frame.shape[1] - 1))
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [*frame.items(), *((name, frame.index.get_level_values(name).to_series()) for name in index)]
    columns = {place: _simplify_type(column).array for place, (_, column) in enumerate(named)}
    cells = pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)
    table = Table(source, [str(name) for name, _ in named], cells, "row", is_typed=True, index=list(map(str, index)))
    if frame.index.is_unique and not frame.index.equals(cells.index):
        places = frame.index if frame.index.dtype == np.int64 else pd.Index(map(str, frame.index))
        return _with_places(table, "index", places)
    return table


def read_numbered_lines(frame: pd.DataFrame, path: Path, lines: list[int]) -> Table:
    """Read a DataFrame whose rows came from these `lines` of a file."""
    return _with_places(read_frame(frame, str(path)), "line", pd.Index(lines))


def _with_places(table: Table, unit: str, places: pd.Index) -> Table:
    return replace(table, unit=unit, frame=table.frame.set_axis(places))


def _simplify_type(column: pd.Series) -> pd.Series:
    """Turn text of any type, and a mix of types, into text without nulls."""
    if column.dtype.kind in "iufb":
        return column
    if isinstance(column.dtype, pd.ArrowDtype):
        is_categorical = column.dtype.name.startswith("dictionary")
        column = column.astype(object).astype("category" if is_categorical else object)
    kind = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if kind == "boolean":
        return column.astype("boolean")
    is_mixed = kind in ("mixed", "mixed-integer") and not column.dropna().map(pd.api.types.is_list_like).all()
    if is_mixed or kind in ("string", "empty") or isinstance(column.dtype, pd.StringDtype):
        return column.astype("str").fillna("")
    return column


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


_BLOCK_CELLS = 2**20
_QUOTED = re.compile(r"""(?<![^,{\s])(['"])((?:\\.|(?!\1).)*)\1""")
_SPECIAL = re.compile(r"""[,'"\t{}%]|^ | $""")


def read_json_lines(path: Path, encoding: str) -> Table:
    """Read an object from each line. `pandas.read_json` can neither name a faulty line nor stop at too many keys."""
    blocks, records, lines, names = [], [], [], set[str]()
    with text_opener(path, encoding) as opened, opened() as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except ValueError as error:
                record = error
            if not isinstance(record, dict):
                cause = f" ({getattr(record, 'msg', record)})" if isinstance(record, ValueError) else ""
                raise UserError(
                    f"{path}, line {number} is not a JSON object{cause}. Write each row as one, on one line."
                )
            records.append(record)
            lines.append(number)
            names.update(record)
            check_size(path, (len(lines), len(names) - 1))
            if len(records) * len(names) > _BLOCK_CELLS:
                blocks.append(pd.DataFrame(records))
                records = []
    frame = pd.concat([*blocks, pd.DataFrame(records)] if records or not blocks else blocks, ignore_index=True)
    return read_numbered_lines(frame, path, lines)


def read_arff(path: Path, encoding: str) -> Table:
    """Read Weka's format. Nominal attributes are categories, even if their values are digits."""
    limit = csv.field_size_limit()  # SciPy raises it for the whole process
    with text_opener(path, encoding) as opened, opened() as file:
        lines = _ArffLines(path, file)
        try:
            data, about = arff.loadarff(lines)
        except UserError, UnicodeError:
            raise
        except StopIteration:
            raise UserError(f"{path} cannot be read as ARFF: it has no line @data.") from None
        except (arff.ArffError, ValueError, IndexError, NotImplementedError, csv.Error) as error:
            cause = "it has too few values" if isinstance(error, IndexError) else _unescape(str(error)[:200])
            raise UserError(
                f"{path}, line {lines.number} cannot be read as ARFF: {cause}. Mend it, or save the table as CSV."
            ) from None
        finally:
            csv.field_size_limit(limit)
    columns = {
        _unescape(name): _nominal_column(data[name]) if kind == "nominal" else data[name]
        for name, kind in zip(about.names(), about.types(), strict=True)
    }
    return read_numbered_lines(pd.DataFrame(columns), path, lines.rows)


class _ArffLines:
    """A file for SciPy, which takes only ASCII, and guesses the quotes from one row. `rows` has the rows' lines."""

    read = None  # how SciPy tells a file from a path

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.file, self.number, self.width, self.in_data = path, file, 0, 0, False
        self.rows: list[int] = []

    def __iter__(self) -> _ArffLines:
        return self

    def __next__(self) -> str:
        line, self.number = next(self.file).strip(), self.number + 1
        if line.startswith("%") or not line:
            return "\n"
        if not self.in_data:
            self.width += line.lower().startswith("@attribute")
            self.in_data = line.lower().startswith("@data")
            name, brace, values = line.partition("{")
            if brace and line.endswith("}"):
                line = name + brace + _escape_quotes(values.removesuffix("}")) + "}"
        elif line.startswith("{"):
            raise ValueError("its rows are sparse, and only full rows are read")
        elif (line := _escape_quotes(line)).rstrip(",").count(",") >= self.width:
            raise ValueError("it has too many values")  # SciPy would drop the last
        else:
            self.rows.append(self.number)
        check_size(self.path, (len(self.rows), self.width - 1))
        return line.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _escape_quotes(values: str) -> str:
    """Put escapes in place of quotes, and remove the spaces around commas."""

    def escape(quoted: re.Match[str]) -> str:
        return _SPECIAL.sub(lambda match: f"&#{ord(match[0]):03};", re.sub(r"\\(\W)", r"\1", quoted[2]))

    if "'" in values or '"' in values:
        values = _QUOTED.sub(escape, values)
    return ",".join(map(str.strip, values.split(",")))


def _nominal_column(cells: Any) -> pd.Categorical:
    values, codes = np.unique(cells, return_inverse=True)
    return pd.Categorical([None if value == b"?" else _unescape(value.decode()) for value in values]).take(codes)


def _unescape(text: str) -> str:
    return re.sub(r"&#(\d{3,6});", lambda match: chr(int(match[1])), text)


_PARQUET = (".parquet", ".pq", ".parq")
_UNREAD = (
    ".7z .arrow .avro .db .docx .dta .feather .htm .html .joblib .json .mat .nc .npy .numbers "
    ".orc .pdf .pickle .pkl .pt .pth .rar .rda .rdata .rds .safetensors .sas7bdat .sav .sqlite .tar .tfrecord .tgz "
    ".xml .yaml .yml"
)
_READ = "It reads CSV, .jsonl, ARFF, Parquet, xlsx, .npz, HDF5, and folders of images or of IDX files."
_TYPED_TEXT = {".arff": read_arff, ".jsonl": read_json_lines, ".ndjson": read_json_lines}


def read_rows(
    data: Any, choices: Choices, encoding: str, resize: tuple[int, int] | None, like: Rows | None = None
) -> list[Rows]:
    """The rows of a path, a DataFrame or a pair (x, y), and then its test rows if it holds some."""
    source, label = "the test data" if like else "the data", choices.label or "label"
    if isinstance(data, tuple | list) and len(data) == 2:
        x, y = data
        if not isinstance(x, pd.DataFrame):
            return [array_rows(source, as_array(x), as_array(y))]
        label = str(getattr(y, "name", None) or label)
        if label in x.columns:
            raise UserError(f"{source}: x has a column {label!r}, as the labels are called. Drop it from x.")
        data = x.copy(deep=False)
        data[label] = labels_of(source, as_array(y), len(x))
    if isinstance(data, pd.DataFrame):
        return [rows_of(read_frame(data, source), label, choices, like)]
    if not isinstance(data, str | Path):
        raise UserError(f"{source} must be a path, a DataFrame or a pair (x, y), not {type(data).__name__}.")
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(f"there is no file {path}")
    if path.is_dir():
        return read_arrays(path, choices.label) if idx_files(path) else read_images(path, resize)
    if (suffix := path.suffix.lower()) in ARRAY_SUFFIXES:
        return read_arrays(path, choices.label)
    if suffix in _PARQUET:
        table = read_parquet(path)
    elif suffix in WORKBOOK_SUFFIXES:
        table = read_workbook(path, label)
    elif reader := _TYPED_TEXT.get(_text_suffix(path)):
        table = reader(path, encoding)
    else:
        as_text = [*([choices.id] if choices.id else []), *(like.categories if like else ())]
        table = read_delimited(path, label, encoding, choices.decimal, as_text)
    return [rows_of(table, label, choices, like)]


def _text_suffix(path: Path) -> str:
    """The suffix under that of any compression. One that is not of a table of text is refused."""
    name = Path(path.stem if path.suffix.lower() in OPENERS else path.name)
    if (suffix := name.suffix.lower()) in IMAGE_SUFFIXES or name.name.endswith("-ubyte"):
        raise UserError(f"{path} is a single image or IDX file. Name the folder that holds all the data.")
    if suffix in (*ARRAY_SUFFIXES, *WORKBOOK_SUFFIXES, *_PARQUET, ".tar"):
        raise UserError(f"{path} is a packed {suffix} file. Unpack it first.")
    if suffix in _UNREAD.split():
        raise UserError(f"{path}: codim does not read {suffix} files. {_READ}")
    return suffix
