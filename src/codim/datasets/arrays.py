"""Read .npz and HDF5 files, and folders of IDX files."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from codim.datasets.idx import decompressed, parse_idx
from codim.datasets.idx_folder import idx_files
from codim.datasets.rows import Rows, check_size, first_not_finite, folded, listed
from codim.errors import UserError
from codim.store import open_hdf5

_FEATURES, _LABELS = ("x", "data", "features", "images"), ("y", "label", "labels", "target", "targets")
_SPELLINGS = {"train": ("{}_train", "train_{}", "train/{}", "{}"), "test": ("{}_test", "test_{}", "test/{}")}

Loaders = Mapping[str, Callable[[], Any]]


def read_arrays(path: Path, label: str | None = None) -> list[Rows]:
    """The rows in `path`, and then its test rows if it holds some."""
    with _opened(path) as loaders:
        parts = []
        for part, spellings in _SPELLINGS.items():
            x, y = (_named(path, loaders, spellings, words) for words in (_FEATURES, [label] if label else _LABELS))
            if x and y:
                parts.append(_rows(path, x, loaders[x](), y, loaders[y]()))
            elif x or y or part == "train":
                raise UserError(
                    f"{path} holds {listed(list(loaders)) or 'no arrays'}, but a study needs x and "
                    f"{label or 'y'}, or x_train, y_train, x_test and y_test. --label names the labels' "
                    "array, and IDX files need `images` or `labels` and `idx` in their names."
                )
        return parts


def _named(path: Path, loaders: Loaders, spellings: tuple[str, ...], words: Any) -> str | None:
    wanted = {spelling.format(folded(word)) for spelling in spellings for word in words}
    found = [name for name in loaders if folded(name) in wanted]
    if found[1:]:
        raise UserError(f"{path} holds {listed(found)}, and it is unclear which to use: keep one of them.")
    return found[0] if found else None


@contextmanager
def _opened(path: Path) -> Iterator[Loaders]:
    """A function for each array, which checks its size before it reads it."""
    try:
        if path.is_dir():
            yield {role: partial(_read_idx, file) for role, file in idx_files(path).items()}
        elif h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                names: list[str] = []
                file.visit(names.append)
                arrays = [name for name in names if isinstance(file[name], h5py.Dataset)]
                yield {name: partial(_read_hdf5, path, file[name]) for name in arrays}
        else:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
                yield {name.removesuffix(".npy"): partial(_read_npy, path, archive, name) for name in names}
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be read as .npz, HDF5 or IDX: {error}") from None


def _read_idx(file: Path) -> np.ndarray:
    return parse_idx(decompressed(file.read_bytes()))


def _read_hdf5(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    check_size(path, dataset.shape or (1,))
    return np.asarray(dataset[...])


def _read_npy(path: Path, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        first_version = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(member)
        check_size(path, shape or (1,))
        if dtype.hasobject:
            raise UserError(
                f"{path}: {name} holds pickled objects, and loading them could run code. "
                "Save it as numbers, or as text with .astype(str)."
            )
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _rows(path: Path, x_name: str, x: np.ndarray, y_name: str, y: np.ndarray) -> Rows:
    if x.ndim < 2 or not x.size or x.dtype.kind not in "biuf":
        raise UserError(f"{path}: {x_name} must hold numbers shaped (rows, ...), not {x.dtype} {x.shape}.")
    check_size(path, x.shape)
    if y.shape not in ((len(x),), (len(x), 1)):
        raise UserError(
            f"{path}: {y_name} must hold one label for each of the {len(x)} rows of {x_name}, "
            f"but its shape is {y.shape}. One-hot labels need .argmax(1)."
        )
    if fault := first_not_finite(x):
        raise UserError(f"{path}: {x_name}, row {fault[0]}, column {fault[1]} (from 0) is missing or infinite.")
    labels = [value.decode() if isinstance(value, bytes) else str(value) for value in y.ravel().tolist()]
    return Rows(path, x, labels, [f"row {row}" for row in range(len(x))])
