"""Digests of settings and of code, which name the cached files."""

import ast
import hashlib
import json
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

# These cannot change a number, so editing them invalidates nothing.
PLUMBING = {"codim.errors", "codim.job", "codim.progress", "codim.store", "codim.training.checkpoint"}


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@cache
def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest(script: Path, modules: frozenset[str]) -> str:
    """Covers the script, the modules, and all that they import from codim or from their own packages."""
    packages = {"codim"} | {module.partition(".")[0] for module in modules}
    own, imported = _read(script, "")
    digests, pending = {"": own}, [*modules, *imported]
    while pending:
        module = pending.pop()
        if module in digests or module in PLUMBING or module.partition(".")[0] not in packages:
            continue
        if (source := _source_of(module)) is not None:
            package = module if source.stem == "__init__" else module.rpartition(".")[0]
            digests[module], imported = _read(source, package)
            pending += imported
    return digest_of(digests)


@cache
def _source_of(module: str) -> Path | None:
    """Found without importing anything, since that could load torch."""
    folders, origin = sys.path, None
    for name in module.split("."):
        if (spec := PathFinder.find_spec(name, folders)) is None:
            return None
        folders, origin = list(spec.submodule_search_locations or []), spec.origin
    return Path(origin) if origin and origin.endswith(".py") else None


@cache
def _read(source: Path, package: str) -> tuple[str, list[str]]:
    """The digest of a file's code without its comments, docstrings and layout, and the names it imports."""
    tree, imported = ast.parse(source.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            base = ".".join(parents + ([node.module] if node.module else []))
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, False):
            node.body = node.body[1:]
    return digest_of(ast.unparse(tree)), imported
