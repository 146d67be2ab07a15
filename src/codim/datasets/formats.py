"""Hand each kind of data to its reader."""

from pathlib import Path
from typing import Any

import pandas as pd

from codim.datasets.arrays import array_rows, labels_of, read_arrays
from codim.datasets.delimited import read_delimited
from codim.datasets.features import Choices, rows_of
from codim.datasets.folders import ARRAY_SUFFIXES, IMAGE_SUFFIXES, idx_files
from codim.datasets.frames import read_frame, read_parquet
from codim.datasets.images import read_images
from codim.datasets.records import read_arff, read_json_lines
from codim.datasets.rows import Rows
from codim.datasets.sheets import WORKBOOK_SUFFIXES, read_workbook
from codim.datasets.text import OPENERS
from codim.errors import UserError
from codim.geometry.points import as_array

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
