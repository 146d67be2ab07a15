"""HDF5 in and out: atomic, versioned, with provenance, and readable by plain h5py (docs/files.md)."""

import json
import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from codim.cache.files import atomically
from codim.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


FORMAT_VERSION = 1
_LIBRARIES = ("codim", "cleverhans", "h5py", "numba", "numpy", "pandas", "scipy", "torch")


@contextmanager
def create(
    path: Path, kind: str, settings: Mapping[str, Any], seeds: Sequence[int] = (), *, durable: bool = True
) -> Iterator[h5py.File]:
    """A new file that records what it holds and how it was made."""
    with atomically(path, durable=durable) as partial, h5py.File(partial, "w", locking=False, track_order=True) as file:
        versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        file.attrs.update(format="codim", format_version=FORMAT_VERSION, kind=kind, name=path.name)
        file.attrs.update(settings=json.dumps(settings, sort_keys=True), versions=json.dumps(versions))
        file.attrs["seeds"] = np.array(seeds, np.int64)
        file.flush()  # so that what a killed job leaves can be told from a user's file
        yield file
        file.attrs["hardware"] = _hardware()


def _hardware() -> str:
    """The processor's name, and the GPU's if this process has used one."""
    listing, torch = Path("/proc/cpuinfo"), sys.modules.get("torch")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    processor = named[1].strip() if named else platform.machine()
    return f"{processor} with {torch.cuda.get_device_name()}" if torch and torch.cuda.is_initialized() else processor


def open_hdf5(path: Path) -> h5py.File:
    """Open a file to read, with no lock. HDF5's usual driver refuses that for a file that the user has open."""
    return h5py.File(path, "r", driver="stdio", locking=False)


def wrote(path: Path) -> bool:
    """Whether codim wrote this very file, whole or in part. A copy under another name is the user's."""
    try:
        with open_hdf5(path) as file:
            name = file.attrs.get("name", path.name)
            named = path.name in (name, f".{name}.partial") and not path.is_symlink()
            return named and "format_version" in file.attrs and str(file.attrs.get("format")) == "codim"
    except OSError:
        return False


def open_file(path: Path, kind: str, remedy: str = "Delete it and run again to rebuild it.") -> h5py.File:
    """Open one of our files for reading."""
    try:
        path.open("rb").close()
    except OSError as error:  # not a sign of damage
        raise UserError(f"{path} cannot be opened: {error.strerror}.") from error
    try:
        file = open_hdf5(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read as HDF5: {error}. {remedy}") from error
    found = dict(file.attrs)
    if (found.get("format"), found.get("kind")) != ("codim", kind):
        file.close()
        raise UserError(f"{path} is not a codim {kind} file. {remedy}")
    if found["format_version"] > FORMAT_VERSION:
        file.close()
        raise UserError(f"{path} has format version {found['format_version']}: upgrade codim to read it.")
    return file


def write_arrays(group: h5py.Group, arrays: Mapping[str, Any], **options: Any) -> None:
    for name, array in arrays.items():
        group.create_dataset(name, data=array, **options)


def read_arrays(group: h5py.Group) -> dict[str, NDArray]:
    return {name: item[...] for name, item in group.items() if isinstance(item, h5py.Dataset)}


def write_table(file: h5py.File, table: pd.DataFrame) -> None:
    """Write one array per column, in order. Text is UTF-8, and empty where it is missing."""
    group = file.create_group("table", track_order=True)
    for name, column in table.items():
        if column.dtype.kind in "biuf":
            group[name] = column.to_numpy()
        else:
            group.create_dataset(name, data=column.fillna("").astype(str).tolist(), dtype=h5py.string_dtype())


def read_table(path: Path) -> pd.DataFrame:
    import pandas as pd  # training and attack jobs do without its import time

    with open_file(path, "evaluation") as file:
        columns = file["table"].items()
        return pd.DataFrame({k: v.asstr()[...] if v.dtype.kind == "O" else v[...] for k, v in columns})
