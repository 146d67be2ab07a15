"""Read Parquet files and DataFrames, whose columns have types of their own."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from codim.datasets.cells import Column
from codim.datasets.rows import MOST_BYTES, MOST_VALUES, check_size, too_large
from codim.datasets.table import Table
from codim.errors import UserError


def read_parquet(path: Path) -> Table:
    try:
        with parquet.ParquetFile(path) as file:
            check_size(path, (file.metadata.num_rows, file.metadata.num_columns - 1))
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            values = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
            size = sum(group.total_byte_size for group in groups)
            if values > MOST_VALUES + file.metadata.num_rows or size > MOST_BYTES:  # in lists, or in long text
                raise too_large(path, f"{values:,} values in {size / 1e9:.1f} GB", "leave its largest columns out")
            table = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    about = table.schema.pandas_metadata or {}
    # Parquet itself keeps categories only if they are text.
    categorical = {each["field_name"] for each in about.get("columns", ()) if each["pandas_type"] == "categorical"}
    columns = [
        _simplified(column.dictionary_encode() if name in categorical else column)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    index = [name for name in about.get("index_columns", ()) if isinstance(name, str)]
    return Table(str(path), table.column_names, columns, "row", np.arange(len(table)), is_typed=True, index=index)


def read_frame(frame: Any, source: str) -> Table:
    """Rows are named by the index, unless that repeats or only counts. Its levels that have names are columns too."""
    check_size(source, (len(frame), frame.shape[1] - 1))
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    series = [*frame.items(), *((name, frame.index.get_level_values(name).to_series()) for name in index)]
    names, columns = [str(name) for name, _ in series], [_simplified(_arrow(column)) for _, column in series]
    unit, numbers = "row", np.arange(len(frame))
    if frame.index.is_unique and not frame.index.equals(pd.RangeIndex(len(frame))):
        unit, numbers = "index", np.asarray(frame.index if frame.index.dtype.kind == "i" else [*map(str, frame.index)])
    return Table(source, names, columns, unit, numbers, is_typed=True, index=list(map(str, index)))


def _arrow(series: Any) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == "interval":  # from pd.cut
        series = series.cat.rename_categories(str)
    try:
        return pa.table([pa.array(series, from_pandas=True)], ["only"])[0]
    except pa.ArrowException, TypeError, OverflowError:  # a mix of types, or one that Arrow lacks
        return pa.chunked_array([series.astype(object).where(series.notna(), "").map(str).tolist()], pa.string())


def _simplified(column: Column) -> Column:
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    return column.fill_null("") if pa.types.is_string(column.type) else column
