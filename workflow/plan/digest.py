"""Digests of settings and of code, which name the cached files."""

import ast
import hashlib
import json
import re
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

# These cannot change a number, so editing them invalidates nothing.
PLUMBING = re.compile(r"codim\.(config|errors|job|progress|store|training\.checkpoint)\b")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@cache
def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest(script: Path, modules: frozenset[str]) -> str:
    """Covers the script, the modules, and all that they import from codim, their own packages or the working folder."""
    packages = {"codim"} | {module.partition(".")[0] for module in modules}

    def followed(package: str) -> bool:
        local = Path(f"{package}.py").exists() or Path(package, "__init__.py").exists()
        return package in packages or (local and len(packages) > 1)

    own, imported = _read(script, "")
    digests, pending = {"": own}, [*modules, *imported]
    while pending:
        module = pending.pop()
        if module in digests or PLUMBING.match(module) or not followed(module.partition(".")[0]):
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
    tokens: list[str] = []
    imported: list[str] = []
    pending: list[Any] = [ast.parse(source.read_bytes())]
    # `ast.dump` and `ast.unparse` differ between Python versions, which add empty fields and f-string pieces.
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            tokens.append(repr(node.value))
        elif isinstance(node, list):
            tokens.append(f"[{len(node)}]")
            pending += node
        elif isinstance(node, ast.AST):
            imported += _prepare(node, package)
            filled = {name: value for name, value in ast.iter_fields(node) if name != "ctx" and value not in (None, [])}
            tokens.append(f"{type(node).__name__}({','.join(filled)})")
            pending += filled.values()
        else:
            tokens.append(repr(node))
    return digest_of(tokens), imported


def _prepare(node: ast.AST, package: str) -> list[str]:
    """Drop from `node` what has no effect, and return the names that it imports."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parents = [package.rsplit(".", node.level - 1)[0]] if node.level else []
        base = ".".join(parents + ([node.module] if node.module else []))
        return [base, *(f"{base}.{alias.name}" for alias in node.names)]
    if isinstance(node, ast.JoinedStr):
        node.values = [part for part in node.values if getattr(part, "value", None) != ""]
    elif isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False):
        node.body = node.body[1:]
    return []
