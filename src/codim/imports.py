"""Follow a module's imports through its source, without running any of it."""

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from codim.errors import UserError

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True, eq=False)
class Module:
    """`imports` are absolute names. Some are no module: `from a import b` gives both `a` and `a.b`."""

    file: Path
    tree: ast.Module
    imports: tuple[str, ...]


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


def module_in(folder: Path, name: str) -> Module | None:
    file = file_of(folder, name)
    return read_module(file, file.parent.relative_to(folder).parts) if file else None


def read_module(file: Path, package: tuple[str, ...] = ()) -> Module:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file} is not valid Python: {error}") from None
    return Module(file, tree, tuple(_imports(tree, package)))


def _imports(node: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package[: len(package) + 1 - node.level] if node.level else ()
        base = [*above, node.module] if node.module else list(above)
        yield ".".join(base)
        yield from (".".join([*base, alias.name]) for alias in node.names)
    for block in _BLOCKS:  # an import is a statement, so expressions, which are most of a tree, are skipped
        for child in getattr(node, block, ()):
            yield from _imports(child, package)
