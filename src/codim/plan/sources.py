"""A user's files, which digests know by their contents and jobs by their place."""

import hashlib
from collections.abc import Iterable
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


def file_source(path: Path) -> Source:
    """A file, or a folder with all that is in it."""
    path = path.expanduser().absolute()
    if path.is_file():
        return Source.of(str(path), [path])
    if not path.is_dir():
        raise UserError(f"there is no file {path}")
    files = sorted(file for file in path.rglob("*") if file.is_file())
    return Source.of(str(path), files, repr([str(file.relative_to(path)) for file in files]))


def templates(page: Path) -> list[Source]:
    """A page's template, and the one that it extends."""
    return [file_source(page), file_source(Path(__file__).parents[1] / "plots" / "base.html")]
