"""Read Parquet files and DataFrames, whose columns have types of their own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException, parquet

from codim.datasets.rows import MOST_BYTES, MOST_VALUES, check_size, too_large
from codim.datasets.table import Table
from codim.errors import UserError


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
