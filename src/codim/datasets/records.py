"""Read JSON lines and ARFF, whose text gives each column a type."""

import csv
import json
import re
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from scipy.io import arff

from codim.datasets.frames import read_numbered_lines
from codim.datasets.rows import check_size
from codim.datasets.table import Table
from codim.datasets.text import text_opener
from codim.errors import UserError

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
