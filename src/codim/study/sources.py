"""Find a study's files and fingerprint their contents, without importing or parsing any of them."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from codim.config.study import Study
from codim.errors import UserError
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
    folder = next((each for each in folders if _file_of(each, module)), None)
    if folder is None:
        raise UserError(f"the model's module {module} is neither in {own_folder} nor installed")
    package = "" if folder == own_folder else module.partition(".")[0]
    return Source(f"{folder}/{module}:{function}", _fingerprint(_closure(folder, module, package), function))


def _file_of(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()), None)


def _closure(folder: Path, module: str, package: str) -> list[Path]:
    """The module's file and those that it imports from `folder`; only from `package`, if one is named."""
    found: dict[str, Path] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name and name not in found and package in ("", name.partition(".")[0]):
            pending.append(name.rpartition(".")[0])
            if file := _file_of(folder, name):
                found[name] = file
                pending += _imports(file, file.parent.relative_to(folder).parts)
    return [found[name] for name in sorted(found)]


def _imports(file: Path, package: tuple[str, ...]) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file} is not valid Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, (*parents, node.module, each.name))) for each in node.names)
