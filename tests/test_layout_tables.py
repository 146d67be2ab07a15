"""A table is a DataFrame, and one call parses its text."""

import re
from pathlib import Path

import codim

SOURCES = [
    path.read_text("utf-8") for name in ("datasets", "intake") for path in Path(*codim.__path__, name).glob("*.py")
]


def test_arrow_serves_only_for_the_footer_of_parquet():
    imports = [line for text in SOURCES for line in re.findall(r"^\s*(?:from|import) pyarrow.*", text, re.MULTILINE)]
    assert imports == ["from pyarrow import ArrowException, parquet"]


def test_one_call_parses_delimited_text():
    assert sum(text.count("read_csv(") for text in SOURCES) == 1
