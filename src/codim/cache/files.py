"""Write files whole or not at all, and never over one that codim cannot prove it wrote."""

import errno
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from codim.errors import UserError


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomically(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the block ends well.

    `durable` waits for the disk first, so that a power cut cannot leave a hollow file either.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # h5py raises either, with the cause only in the text
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            remedy = "Free some space (see `snakemake prune`) and run again; finished files are intact."
            raise UserError(f"there is no room to write {path}. {remedy}") from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def has_user_cache(library: str) -> bool:
    """Check whether a library can write its cache in the home folder. A container's user often has none."""
    folder = user_cache_path().absolute() / library
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def give_numba_a_cache() -> None:
    """Give Numba a folder if it can write neither beside the source nor at home, or it would load no kernel."""
    if not (os.access(Path(__file__).parent, os.W_OK) or has_user_cache("numba")):
        folder = os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(".snakemake/numba").absolute()))
        if numba := sys.modules.get("numba"):  # it has read the variable already
            numba.config.CACHE_DIR = folder


class Ledger:
    """The checksums of what codim wrote for a figure or page, `main`, and the digest and `origin` that it has."""

    def __init__(self, main: Path) -> None:
        self.main, self.path = main, main.parent / ".codim" / f"{main.name}.json"
        record = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        self.digest: str | None = record.get("digest")
        self.checksums: list[str] = record.get("checksums", [])
        self.origin: dict[str, Any] | None = record.get("origin")

    def owns(self, path: Path) -> bool:
        return not path.is_symlink() and path.is_file() and sha256_of(path) in self.checksums

    def foreign(self, paths: Iterable[Path]) -> list[str]:
        return [str(path) for path in paths if os.path.lexists(path) and not self.owns(path)]

    def check(self, paths: Iterable[Path]) -> None:
        if foreign := self.foreign(paths):
            raise UserError(
                f"codim will not replace {', '.join(foreign)}, which it did not write or which was changed since. "
                "Move or delete it, or send the results elsewhere: `--config run=NAME`, or `--name` for a study."
            )

    def publish(
        self, digest: str, contents: Mapping[Path, bytes], dropped: Iterable[Path] = (), origin: Any = None
    ) -> None:
        """Write `contents`, the main file last, and remove those of `dropped` that are codim's."""
        self.check(contents)
        old = [path for path in {*contents, *dropped} if self.owns(path)]
        new = sorted(hashlib.sha256(content).hexdigest() for content in contents.values())
        self._record(None, [*map(sha256_of, old), *new])  # an interruption leaves files of both kinds
        for path in set(old) - set(contents):
            path.unlink()
        for path in sorted(contents, key=self.main.__eq__):
            with atomically(path) as partial:
                partial.write_bytes(contents[path])
        self._record(digest, new, origin)

    def _record(self, digest: str | None, checksums: list[str], origin: Any = None) -> None:
        with atomically(self.path) as partial:
            partial.write_text(json.dumps({"digest": digest, "checksums": checksums, "origin": origin}))
