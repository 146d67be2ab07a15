"""Open a file of text, compressed or not, once it is known to be of a size that can be read."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from codim.datasets.rows import MOST_BYTES, MOST_ROWS, MOST_VALUES, too_large
from codim.errors import UserError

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
