"""Digests of the code that a job can run and of the files that it reads, taken without running any of it."""

import ast
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import codim
from codim.cache.files import sha256_of
from codim.cache.watch import is_users
from codim.errors import UserError

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


@dataclass(frozen=True, eq=False)
class Module:
    """A module's source. `imports` are absolute names, and `from a import b` gives both `a` and `a.b`."""

    file: Path
    tree: ast.Module
    imports: tuple[str, ...]
    sha256: str


def closure(names: Iterable[str], find: Callable[[str], Module | None], *, parents: bool = False) -> dict[str, Module]:
    """The modules that `find` knows among `names` and all that those import; with `parents`, their packages too."""
    seen: dict[str, Module | None] = {"": None}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in seen:
            module = seen[name] = find(name)
            pending += module.imports if module else ()
            if parents:
                pending.append(name.rpartition(".")[0])
    return {name: module for name, module in sorted(seen.items()) if module}


def file_of(folder: Path, name: str) -> Path | None:
    stem = folder.joinpath(*name.split("."))
    return next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()), None)


def module_in(folder: Path, name: str, *, typing: bool = True) -> Module | None:
    file = file_of(folder, name)
    return read_module(file, file.parent.relative_to(folder).parts, typing=typing) if file else None


def read_module(file: Path, package: tuple[str, ...] = (), *, typing: bool = True) -> Module:
    """Parse a module. Without `typing`, imports that only a type checker follows are left out."""
    try:
        tree = ast.parse(source := file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file} is not valid Python: {error}") from None
    return Module(file, tree, tuple(_imports(tree, package, typing)), hashlib.sha256(source).hexdigest())


def _imports(node: ast.AST, package: tuple[str, ...], typing: bool) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package[: len(package) + 1 - node.level] if node.level else ()
        base = [*above, node.module] if node.module else list(above)
        yield ".".join(base)
        yield from (".".join([*base, alias.name]) for alias in node.names)
    unrun = not typing and isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"
    # An import is a statement, so expressions, which are most of a tree, are skipped.
    for block in ("orelse",) if unrun else _BLOCKS:
        for child in getattr(node, block, ()):
            yield from _imports(child, package, typing)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def ast_digest(tree: ast.Module) -> str:
    """The digest of a module's code without its comments, docstrings and layout, which it drops from `tree`."""
    tokens: list[str] = []
    pending: list[Any] = [tree]
    # `ast.dump` is slower, and it recurses, so it fails on the long sums of generated code.
    while pending:
        node = pending.pop()
        kind = type(node)
        if kind is ast.Name:  # the commonest node; the general case gives the same tokens
            tokens += "Name(id)", repr(node.id)
        elif kind is ast.Constant:
            tokens.append(repr(node.value))
        elif kind is list:
            tokens.append(f"[{len(node)}]")
            pending += node
        elif isinstance(node, ast.AST):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False):
                del node.body[0]
            filled = []
            for name in node._fields:
                if name != "ctx" and (value := getattr(node, name, None)) is not None and value != []:
                    filled.append(name)
                    pending.append(value)
            tokens.append(f"{kind.__name__}({','.join(filled)})")
        else:
            tokens.append(repr(node))
    return digest_of(tokens)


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


# These cannot change a number, so editing them invalidates nothing.
PLUMBING = (
    "codim.config",
    "codim.errors",
    "codim.cache.files",
    "codim.cache.fingerprints",
    "codim.cache.digests",
    "codim.locations",
    "codim.plan",
    "codim.progress",
    "codim.provenance",
    "codim.cache.store",
    "codim.cache.watch",
    "codim.jobs.job",
    "codim.training.checkpoint",
)
# No job runs `codim.load` or `codim.study`, and their names are common words.
_AROUND_THE_WORKFLOW = "codim.results", "codim.studies"
_RESULTS = re.compile(r"^(figures|logs|data/(datasets|models|adversarial|evaluations))/|\.log$")
_WRITES = re.compile(r"^[\w.]*\b((open|File)\([^()]*, (mode=)?'[wax]|(save\w*|to_(csv|json|pickle))\()")


class Code(NamedTuple):
    digest: str
    meanings: dict[str, str | None]  # of each module, by its file; None for plumbing
    named: list[Source]  # the files that the user's modules name
    checksums: dict[str, str]  # of each module's very bytes


@cache
def code_of(script: Path, modules: frozenset[str]) -> Code:
    """Digest the script, the modules, and all that they import from codim, their packages or the user's folders."""
    own = _script(script)
    found = {"": own} | code_from(
        [*modules, *own.imports, "codim.progress"], {module.partition(".")[0] for module in modules}
    )
    meanings = {name: _module_digest(module) for name, module in found.items() if not _is_plumbing(name)}
    named = [
        source
        for name in meanings
        if name.partition(".")[0] not in ("", "codim")
        for source in files_named_in(found[name])
    ]
    digest = digest_of([meanings, [source.sha256 for source in named]])
    checksums = {str(module.file): module.sha256 for module in found.values()}
    return Code(digest, {str(module.file): meanings.get(name) for name, module in found.items()}, named, checksums)


def code_from(names: list[str], packages: set[str] | None = None) -> dict[str, Module]:
    """The modules that importing `names` can run: codim's, the user's, and those of `packages` (by default, theirs)."""
    packages = {"codim"} | ({name.partition(".")[0] for name in names} if packages is None else packages)

    def find(name: str) -> Module | None:
        package = name.partition(".")[0]
        followed = package in packages or (len(packages) > 1 and any(is_users(str(at)) for at in _homes(package)))
        return module_named(name) if followed else None

    return closure(names, find, parents=True)


def _is_plumbing(name: str) -> bool:
    return any(name == each or name.startswith(f"{each}.") for each in PLUMBING)


_script = cache(read_module)
_module_digests: dict[Module, str] = {}


def _module_digest(module: Module) -> str:
    return _module_digests.get(module) or _module_digests.setdefault(module, ast_digest(module.tree))


@cache
def module_named(name: str) -> Module | None:
    """Read a module. codim's own get an empty tree, or the garbage collector would go through them all repeatedly."""
    package = name.partition(".")[0]
    module = next(filter(None, (module_in(home.parent, name, typing=False) for home in _homes(package))), None)
    if module is None:
        return None
    if package == "codim":
        bare = replace(module, tree=ast.Module([], []))
        _module_digests[bare] = "" if _is_plumbing(name) else ast_digest(module.tree)
        return bare
    # codim's public names load on first use, so any mention of one counts as its import.
    nodes = list(ast.walk(module.tree))
    bound = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    if not ("codim" in module.imports or any(alias.name.startswith("codim.") for alias in bound)):
        return module
    words = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
    used = [home for name, home in public_names().items() if words & {name, "getattr", "*"}]
    used = [home for home in used if not home.startswith(_AROUND_THE_WORKFLOW)]
    return replace(module, imports=(*module.imports, *used))


@cache
def public_names() -> dict[str, str]:
    """The module of each name in `codim`."""
    imports = read_module(Path(codim.__file__).with_suffix(".pyi"), ("codim",)).imports
    return {name.rpartition(".")[2]: home for home, name in zip(imports[::2], imports[1::2], strict=True)}


def names_a_file(text: object, folder: Path = Path()) -> Path | None:
    """The file that a string in the user's code may stand for, unless it is a log or a result of the workflow."""
    if not (isinstance(text, str) and re.fullmatch(r"[^\0\n]{1,200}\.\w{1,12}", text)) or _RESULTS.search(text):
        return None
    paths = Path(os.path.expanduser(text)), folder / text  # noqa: PTH111 (Path's raises for an unknown user)
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (and for a long name)


@cache
def files_named_in(module: Module) -> list[Source]:
    """The files whose names stand in a module, but for those that it writes."""
    nodes = list(ast.walk(module.tree))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _WRITES.search(ast.unparse(node))]
    written = {getattr(node.args[0], "value", None) for node in calls if node.args}
    texts = dict.fromkeys(node.value for node in nodes if isinstance(node, ast.Constant) and node.value not in written)
    return [file_source(path) for text in texts if (path := names_a_file(text, module.file.parent))]


@cache
def _homes(package: str) -> list[Path]:
    """The folders or the file that Python would import `package` from. Importing it to ask could load torch."""
    if package == "__main__" or package in sys.stdlib_module_names or (spec := find_spec(package)) is None:
        return []
    return [Path(place).absolute() for place in spec.submodule_search_locations or [str(spec.origin)]]
