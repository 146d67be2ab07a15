"""Find a study's files and fingerprint their contents, without importing or loading any of them."""

import hashlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codim.config.study import Study
from codim.errors import UserError
from codim.imports import Module, closure, file_of, module_in
from codim.study.idx_folder import idx_files

LARGEST_FILE_BYTES = 4 * 10**9
FOLDER = "figures/studies"
KEY_FILE, SUMMARY_FILE = "inputs.sha256", "summary.txt"


@dataclass(frozen=True)
class Source:
    """Something of the user's. Jobs find it by `place`, and only `sha256` goes into digests."""

    place: str
    sha256: str


def sources_of(study: Study) -> dict[str, Source | None]:
    """The study's `data`, `test`, `model` and `weights`."""
    paths = {"data": study.data, "test": study.test, "weights": study.weights}
    sources = {name: _file_source(path) if path else None for name, path in paths.items()}
    return sources | {"model": _model_source(study.model) if study.model else None}


def key_of(sources: dict[str, Source | None]) -> str:
    described = [(name, source.sha256) for name, source in sorted(sources.items()) if source]
    return hashlib.sha256(repr(described).encode()).hexdigest()


def check_name_is_free(name: str, key: str) -> None:
    record = Path(FOLDER, name, KEY_FILE)
    if record.exists() and record.read_text().strip() != key:
        raise UserError(
            f"the name {name} is held by a study of other data or another model. "
            f"Choose another name, or delete {record.parent}."
        )


def _file_source(path: Path) -> Source:
    path = path.expanduser().absolute()
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"there is no file {path}")
    return Source(str(path), _fingerprint(idx_files(path).values() if path.is_dir() else [path]))


def _fingerprint(files: Iterable[Path], salt: str = "") -> str:
    combined = hashlib.sha256(salt.encode())
    for path in files:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UserError(f"{path} is larger than a study's limit of {LARGEST_FILE_BYTES / 1e9:g} GB")
        with path.open("rb") as file:
            combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()


def _model_source(model: str) -> Source:
    """A function's place is `folder/module:function`, where the folder is the one to import it from."""
    if model.lower().endswith(".pt2"):
        return _file_source(Path(model))
    module, _, function = model.rpartition(":")
    if not (module and function.isidentifier()):
        raise UserError(
            f"the model {model} is neither a .pt2 export nor module:function. "
            "A state dict goes in --weights, with --model naming the function that builds its network."
        )
    own_folder = Path.cwd()
    folders = [own_folder, *map(Path, sys.path)]
    if module.endswith(".py"):
        file = Path(module).expanduser().absolute()
        own_folder, folders, module = file.parent, [file.parent], file.stem
    folder = next((each for each in folders if file_of(each, module)), None)
    if folder is None:
        raise UserError(f"the model's module {module} is neither in {own_folder} nor installed")
    package = "" if folder == own_folder else module.partition(".")[0]

    def find(name: str) -> Module | None:  # of an installed module, only its own package counts
        return module_in(folder, name) if package in ("", name.partition(".")[0]) else None

    files = [each.file for each in closure([module], find, parents=True).values()]
    return Source(f"{folder}/{module}:{function}", _fingerprint(files, function))
