"""Read a module's imports and its meaning from its source, without running any of it."""

import ast
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codim.errors import UserError

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


@dataclass(frozen=True, eq=False)
class Module:
    """`imports` are absolute names. Some are no module: `from a import b` gives both `a` and `a.b`."""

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
    """Without `typing`, imports that only a type checker follows are left out."""
    try:
        tree = ast.parse(source := file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file} is not valid Python: {error}") from None
    return Module(file, tree, tuple(_imports(tree, package, typing)), hashlib.sha256(source).hexdigest())


def _statements(node: ast.AST, typing: bool = True) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it skips expressions, which are most of a tree."""
    yield node
    unrun = not typing and isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"
    for block in _BLOCKS[unrun:]:
        for child in getattr(node, block, ()):
            yield from _statements(child, typing)


def _imports(tree: ast.Module, package: tuple[str, ...], typing: bool) -> Iterator[str]:
    for node in _statements(tree, typing):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            base = [*above, node.module] if node.module else list(above)
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def meaning_of(tree: ast.Module) -> str:
    """The digest of a module's code without its comments, docstrings and layout, which it drops from `tree`."""
    for node in _statements(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False):
            del node.body[0]
    return digest_of(ast.dump(tree))
