"""The arrays that an HDF5 file leads to, and the other files that they lie in."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from codim.errors import UserError
from codim.store import open_hdf5


def arrays_in(group: h5py.Group, above: tuple[h5py.Group, ...] = ()) -> Iterator[tuple[str, h5py.Dataset | None]]:
    """Each array by its name, and None for a link that leads nowhere. Links are followed, but not in a circle."""
    for name in group:
        try:
            member = group[name]
        except KeyError, RuntimeError:
            member = None
        if member is None or isinstance(member, h5py.Dataset):
            yield name, member
        elif isinstance(member, h5py.Group) and member not in (group, *above):
            yield from ((f"{name}/{inner}", array) for inner, array in arrays_in(member, (group, *above)))


def linked_files(path: Path) -> list[Path]:
    """`path`, and every file that it may take values from, directly or through others."""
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
                        names += _stores(file[name])
        except OSError:  # raw values, or a fault for the reader to name
            continue
        found = {place for name in names for place in _places(name, each)}
        files += sorted(found - {path.resolve(), *files})
    return files


def check_is_traced(path: Path, name: str, array: h5py.Dataset) -> None:
    """Refuse values from a file that `linked_files` misses. HDF5 even reads a virtual array's lost file as zeros."""
    home = Path(array.file.filename)
    lost = [store for store in _stores(array) if not _places(store, home)]
    if not home.samefile(path) and home.resolve() not in linked_files(path):
        lost.append(str(home))
    if lost:
        raise UserError(f"{path}: the values of {name} are in {lost[0]}, which is not beside it. Put it there.")


def _stores(array: h5py.Dataset) -> list[str]:
    """The names of the other files that hold a virtual array's parts, or an array's raw values."""
    if array.is_virtual:
        return [source.file_name for source in array.virtual_sources() if source.file_name != "."]
    return [name for name, _, _ in array.external or ()]


def _places(name: str, home: Path) -> set[Path]:
    """The files that HDF5 may mean by `name` in the file `home`."""
    folders = home.parent, home.resolve().parent, Path.cwd()
    places = (folder / tail for folder in folders for tail in (name, Path(name).name))
    return {place.resolve() for place in places if place.is_file()}
