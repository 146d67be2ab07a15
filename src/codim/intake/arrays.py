"""Read data that has no columns: .npz and HDF5 files, and folders of images or of IDX files."""

import gzip
import io
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import ExifTags, Image

from codim.cache.store import open_hdf5
from codim.datasets.mnist import parse_idx
from codim.errors import UserError
from codim.intake.files import external_stores, idx_files, image_files, linked_files, resolve_link
from codim.intake.rows import Rows, check_size, join_names, normalize_name, normalize_text, refuse

_FEATURES, _LABELS = ("x", "data", "features", "images"), ("y", "label", "labels", "target", "targets")
_SPELLINGS = {"train": ("{}_train", "train_{}", "train/{}", "{}"), "test": ("{}_test", "test_{}", "test/{}")}
_MOST_LABEL_BYTES, _LONGEST_HEADER = 2**28, 2**14

Check = Callable[[tuple[int, ...], np.dtype], None]
Loaders = Mapping[str, Callable[[Check], np.ndarray]]


def read_arrays(path: Path, label: str | None = None) -> list[Rows]:
    """The rows in `path`, and then its test rows if it holds some."""
    with _open_arrays(path) as loaders:
        parts = []
        for part, spellings in _SPELLINGS.items():
            x, y = (
                _find_array(path, loaders, spellings, words) for words in (_FEATURES, [label] if label else _LABELS)
            )
            if x and y:
                values = loaders[x](partial(_check_features, str(path), x))
                labels = loaders[y](partial(_check_labels, str(path), y, len(values)))
                parts.append(array_rows(str(path), values, labels, x, y))
            elif x or y or part == "train":
                raise UserError(
                    f"{path} holds {join_names(list(loaders)) or 'no arrays'}, but a study needs x and "
                    f"{label or 'y'}, or x_train, y_train, x_test and y_test. --label names the labels' "
                    "array, and IDX files need `images` or `labels` and `idx` in their names."
                )
        return parts


def _find_array(path: Path, loaders: Loaders, spellings: tuple[str, ...], words: Any) -> str | None:
    wanted = {spelling.format(normalize_name(word)) for spelling in spellings for word in words}
    found = [name for name in loaders if normalize_name(name) in wanted]
    if found[1:]:
        raise UserError(f"{path} holds {join_names(found)}, and it is unclear which to use: keep one of them.")
    return found[0] if found else None


@contextmanager
def _open_arrays(path: Path) -> Iterator[Loaders]:
    """A function for each array, which has its shape and type checked before it reads it."""
    try:
        if path.is_dir():
            yield {role: partial(_read_idx, file) for role, file in idx_files(path).items()}
        elif h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                arrays = dict(_arrays_in(file))
                for name, array in arrays.items():
                    if array is None and normalize_name(name) in _SPELLINGS:  # or a lost test set would go unnoticed
                        raise _lost_link_error(path, name)
                yield {name: partial(_read_hdf5, path, name, array) for name, array in arrays.items()}
        else:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
                yield {name.removesuffix(".npy"): partial(_read_npy, path, archive, name) for name in names}
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be read as .npz, HDF5 or IDX: {error}") from None


def _read_idx(file: Path, check: Check) -> np.ndarray:
    with file.open("rb") as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # whatever its name
        header = stream.read(4)
        header += stream.read(4 * header[3] if header[:-1] == b"\0\0\x08" else 0)
        shape = np.frombuffer(header, ">u4")[1:].tolist()
        if shape:
            check(tuple(shape), np.dtype(np.uint8))
        return parse_idx(header + stream.read(math.prod(shape) + 1))


def _read_hdf5(path: Path, name: str, array: h5py.Dataset | None, check: Check) -> np.ndarray:
    if array is None:
        raise _lost_link_error(path, name)
    _check_is_traced(path, name, array)
    check((*(array.shape or ()), *array.dtype.shape), array.dtype.base)
    return np.asarray(array[...])


def _arrays_in(group: h5py.Group, above: tuple[h5py.Group, ...] = ()) -> Iterator[tuple[str, h5py.Dataset | None]]:
    """Each array by its name, and None for a link that leads nowhere. Links are followed, but not in a circle."""
    for name in group:
        try:
            member = group[name]
        except KeyError, RuntimeError:
            member = None
        if member is None or isinstance(member, h5py.Dataset):
            yield name, member
        elif isinstance(member, h5py.Group) and member not in (group, *above):
            yield from ((f"{name}/{inner}", array) for inner, array in _arrays_in(member, (group, *above)))


def _check_is_traced(path: Path, name: str, array: h5py.Dataset) -> None:
    """Refuse values from a file that `linked_files` misses. HDF5 even reads a virtual array's lost file as zeros."""
    home = Path(array.file.filename)
    lost = [store for store in external_stores(array) if not resolve_link(store, home)]
    if not home.samefile(path) and home.resolve() not in linked_files(path):
        lost.append(str(home))
    if lost:
        raise UserError(f"{path}: the values of {name} are in {lost[0]}, which is not beside it. Put it there.")


def _lost_link_error(path: Path, name: str) -> UserError:
    return UserError(f"{path}: {name} links to an array or a file that is not there. Restore it, or mend the link.")


def _read_npy(path: Path, archive: zipfile.ZipFile, name: str, check: Check) -> np.ndarray:
    with archive.open(name) as member:
        header = io.BytesIO(member.read(_LONGEST_HEADER))  # NumPy would read as much as it declares
        first_version = npy.read_magic(header) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(header)
        if dtype.hasobject:
            raise UserError(
                f"{path}: {name} holds pickled objects, and loading them could run code. "
                "Save it as numbers, or as text with .astype(str)."
            )
        check(shape, dtype)
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _check_features(source: str, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) < 2 or not all(shape) or dtype.kind not in "biuf":
        raise UserError(f"{source}: {name} must hold numbers shaped (rows, ...), not {dtype} {shape}.")
    check_size(source, shape)


def _check_labels(source: str, name: str, count: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if shape not in ((count,), (count, 1)):
        raise UserError(
            f"{source}: {name} must hold one label for each of the {count} rows, but its shape is {shape}. "
            "One-hot labels need .argmax(1)."
        )
    if count * dtype.itemsize > _MOST_LABEL_BYTES:
        raise UserError(
            f"{source}: the labels in {name} take {dtype.itemsize:,} bytes each, and the limit for all of them is "
            f"{_MOST_LABEL_BYTES:,}. Save them as numbers or as short text."
        )


def array_rows(source: str, x: np.ndarray, y: np.ndarray, x_name: str = "x", y_name: str = "y") -> Rows:
    _check_features(source, x_name, x.shape, x.dtype)
    places = np.array([f"row {row}" for row in range(len(x))], object)
    return Rows(source, x, labels_of(source, y, len(x), y_name), places)


def labels_of(source: str, y: np.ndarray, count: int, name: str = "y") -> np.ndarray:
    """The labels (count,) as text, which is empty for None."""
    _check_labels(source, name, count, y.shape, y.dtype)
    values = y.ravel().astype(str).tolist() if y.dtype.kind == "f" else y.ravel().tolist()
    texts = (each.decode() if isinstance(each, bytes) else "" if each is None else str(each) for each in values)
    return np.array(list(map(normalize_text, texts)), object)


_GREY, _DEEP, _UNSCALED = {"1", "L", "LA"}, {"I;16", "I;16L", "I;16B"}, {"I", "F"}
_REMEDY = "use fewer images, or make them smaller with --resize HEIGHT WIDTH"


def read_images(folder: Path, resize: tuple[int, int] | None = None) -> list[Rows]:
    """Pixels (n, channels, height, width) as stored: one channel if all images are grey, and otherwise RGB."""
    parts, skipped = image_files(folder)
    names = {file: "/".join(file.parts[len(folder.parts) :]) for part in (*parts, skipped) for file in part}
    files = [file for part in parts for file in part]
    sizes: dict[tuple[int, int], list[str]] = {}
    pixels, modes, broken, channels, seen = [], {}, [], 1, Counter[str]()
    cut: list[str] = []
    for file in files:
        try:
            # This reads only the header. Given a path, Pillow scrambles a TIFF that has an orientation.
            with file.open("rb") as stream, Image.open(stream) as image:
                if _loses_bits(image):
                    cut.append(names[file])
                modes[file] = "I;16" if (image.format, image.mode) == ("PPM", "I") else image.mode
                channels = channels if image.mode in _GREY | _DEEP | _UNSCALED else 3
                check_size(folder, (len(files), channels, *(resize or image.size)), _REMEDY)
                sizes.setdefault(image.size[::-1], []).append(names[file])
                seen.update(transparent=image.has_transparency_data, animated=getattr(image, "is_animated", 0))
                if resize or len(sizes) == 1:
                    pixels.append(_pixels(image, resize))
        except UserError:
            raise
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            broken.append(names[file])
    faults = []
    if broken:
        faults.append(f"{folder}: {join_names(broken)} cannot be read as images. Replace or delete them.")
    if cut:
        faults.append(
            f"{folder}: {join_names(cut)} have 16 bits in each of several channels, of which only 8 can be read. "
            "Save them with 8 bits, or give their pixels as arrays in an .npz file."
        )
    if len(sizes) > 1 and not resize:
        by_count = sorted(sizes.items(), key=lambda item: -len(item[1]))
        found = [f"{len(own):,} of {height} × {width} such as {own[0]}" for (height, width), own in by_count]
        faults.append(
            f"{folder} has images of different sizes: {join_names(found, 3, quoted=False)}. "
            "Give them one with --resize HEIGHT WIDTH."
        )
    is_deep = set(modes.values()) <= _DEEP
    if not is_deep and (odd := [names[file] for file, mode in modes.items() if mode in _DEEP | _UNSCALED]):
        faults.append(
            f"{folder}: {join_names(odd)} have more than 8 bits. Save all images with 8, or all with 16 in grey."
        )
    refuse(faults)
    x = np.empty((len(files), channels, *pixels[0].shape[1:]), pixels[0].dtype)
    for row, each in enumerate(pixels):
        x[row] = each
    resized = sum(len(own) for size, own in sizes.items() if size != x.shape[2:])
    notes = {
        f"Files skipped: {join_names([names[file] for file in skipped], 4)}.": skipped,
        f"Images resized to {x.shape[2]} × {x.shape[3]}: {resized:,}.": resized,
        "Grey images were given three channels, like the others.": channels == 3 and _GREY & set(modes.values()),
        f"Images whose transparency was dropped: {seen['transparent']:,}.": seen["transparent"],
        f"Images of which only the first frame was read: {seen['animated']:,}.": seen["animated"],
    }
    noted, rows = [note for note, applies in notes.items() if applies], []
    for part, own_x in zip(parts, np.split(x, [len(parts[0])]), strict=False):
        labels = np.array(list(map(normalize_text, part.values())), object)
        places = np.array([names[file] for file in part], object)
        rows.append(Rows(str(folder), own_x, labels, places, full_scale=65535 if is_deep else 255, notes=noted))
    return rows


def _loses_bits(image: Any) -> bool:
    """Whether Pillow would cut the image to 8 bits, as it does to all deeper images that are not plain grey."""
    if image.mode in _DEEP | _UNSCALED:
        return False
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8)
    if image.format == "PPM":
        return isinstance(args := image.tile[0].args, tuple) and args[1] > 255  # the value of white
    return image.format == "PNG" and any(";16" in tile.args for tile in image.tile)


def _pixels(image: Image.Image, resize: tuple[int, int] | None) -> NDArray:
    mode = "L" if image.mode in _GREY else "F" if image.mode in _DEEP | _UNSCALED else "RGB"
    if image.mode != mode:
        image = (image.convert("RGBA") if image.mode == "P" else image).convert(mode)  # a palette may be transparent
    if resize:
        image = image.resize(resize[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
