"""A user's files, which digests know by their contents and jobs by their place."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from codim.errors import UserError
from codim.files import sha256_of


@dataclass(frozen=True)
class Source:
    """A file, folder or model. `files` has the checksum of each file that it consists of, for the job to check."""

    place: str
    sha256: str
    files: dict[str, str]

    @classmethod
    def of(cls, place: str, paths: Iterable[Path], salt: str = "") -> Source:
        files = {str(path): sha256_of(path) for path in paths}
        return cls(place, hashlib.sha256(salt.encode() + bytes.fromhex("".join(files.values()))).hexdigest(), files)


def _all_files(path: Path) -> dict[Path, str]:
    if path.is_file():
        return {path: ""}
    return {file: file.relative_to(path).as_posix() for file in sorted(path.rglob("*")) if file.is_file()}


def file_source(path: Path, list_files: Callable[[Path], dict[Path, str]] = _all_files) -> Source:
    """Identify a file or folder. `list_files` gives the files that count, each with its name if that counts too."""
    path = path.expanduser().absolute()
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"there is no file {path}")
    files = list_files(path)
    return Source.of(str(path), files, "\n".join(filter(None, files.values())))


def templates(page: Path) -> list[Source]:
    """A page's template, and the one that it extends."""
    return [file_source(page), file_source(Path(__file__).parents[1] / "plots" / "base.html")]
