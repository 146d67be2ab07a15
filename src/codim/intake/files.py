"""Find the files that hold a user's data. Planning asks too, so nothing heavy is imported."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from codim.errors import UserError

if TYPE_CHECKING:
    import h5py


ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
_TRAINING, _TESTING = ("train", "training"), ("test", "testing", "val", "valid", "validation")


class Images(NamedTuple):
    """A folder's files. `parts` has the label of each training image, and then of each test image if there are some."""

    parts: list[dict[Path, str]]
    skipped: list[Path]


def files_in(path: Path) -> list[Path]:
    """The files that a study of `path` reads: those of a folder, or a file and those that it links to."""
    if path.is_dir():
        return list(idx_files(path).values()) or [file for part in image_files(path).parts for file in part]
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return linked_files(path)
    return [path]


def linked_files(path: Path) -> list[Path]:
    """List `path`, and every file that it may take values from, directly or through others."""
    import h5py

    from codim.cache.store import open_hdf5

    files = [path]
    for each in files:  # it grows
        names: list[str] = []
        try:
            with open_hdf5(each) as file:
                inner: list[str] = []
                file.visit_links(inner.append)
                for name in inner:
                    if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                        names.append(link.filename)
                    elif isinstance(link, h5py.HardLink) and isinstance(file[name], h5py.Dataset):
                        names += external_stores(file[name])
        except OSError:  # raw values, or a fault for the reader to name
            continue
        found = {place for name in names for place in resolve_link(name, each)}
        files += sorted(found - {path.resolve(), *files})
    return files


def external_stores(array: h5py.Dataset) -> list[str]:
    """The names of the other files that hold a virtual array's parts, or an array's raw values."""
    if array.is_virtual:
        return [source.file_name for source in array.virtual_sources() if source.file_name != "."]
    return [name for name, _, _ in array.external or ()]


def resolve_link(name: str, home: Path) -> set[Path]:
    """The files that HDF5 may mean by `name` in the file `home`."""
    folders = home.parent, home.resolve().parent, Path.cwd()
    places = (folder / tail for folder in folders for tail in (name, Path(name).name))
    return {place.resolve() for place in places if place.is_file()}


def idx_files(folder: Path) -> dict[str, Path]:
    """The files for `x_train`, `y_train`, `x_test` and `y_test`, of those that are there."""
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        name = file.name.lower()
        if "idx" in name and ("images" in name or "labels" in name) and file.is_file() and not _is_hidden(name):
            part = "test" if "t10k" in name or "test" in name else "train"
            earlier = files.setdefault(f"{'x' if 'images' in name else 'y'}_{part}", file)
            if file not in (earlier, earlier.with_name(f"{earlier.name}.gz")):
                raise UserError(f"{folder} holds both {earlier.name} and {file.name}: keep one dataset a folder.")
    return dict(sorted(files.items()))


def image_files(folder: Path) -> Images:
    """The images in a subfolder for each class, which may lie under `train` and `test`."""
    files = _files_under(folder)
    images = {file: way for file, way in files.items() if way[1:] and file.suffix.lower() in IMAGE_SUFFIXES}
    if not images:
        raise UserError(
            f"{folder} holds neither a subfolder of images for each class ({', '.join(IMAGE_SUFFIXES)}), nor IDX "
            "files, whose names have `idx` and `images` or `labels`. For a table or arrays, name the file itself."
        )
    nested = {way[0].lower(): way[0] for way in images.values() if way[2:]}
    training, testing = ([nested[name] for name in names if name in nested] for names in (_TRAINING, _TESTING))
    if training:
        tops = training[:1] + testing[:1]
        parts = [{file: way[1] for file, way in images.items() if way[0] == top and way[2:]} for top in tops]
    elif testing or all(way[0].lower() in _TRAINING + _TESTING for way in images.values()):
        raise UserError(f"{folder} needs a subfolder of images for each class, directly or under train/ and test/.")
    else:
        parts = [{file: way[0] for file, way in images.items()}]
    return Images(parts, [file for file in files if file not in parts[0] and file not in parts[-1]])


def _files_under(folder: Path, way: tuple[str, ...] = (), above: tuple[Path, ...] = ()) -> dict[Path, tuple[str, ...]]:
    """Each file, with the names that lead to it. Links are followed, but not in a circle."""
    found: dict[Path, tuple[str, ...]] = {}
    if (real := folder.resolve()) not in above:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if _is_hidden(entry.name):
                continue
            if (folder / entry.name).is_dir() if entry.is_symlink() else entry.is_dir():  # a link may lead nowhere
                found |= _files_under(folder / entry.name, (*way, entry.name), (*above, real))
            else:
                found[folder / entry.name] = *way, entry.name
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
