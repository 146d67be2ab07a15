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
