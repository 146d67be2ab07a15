"""Digests of settings and of code, which name the cached files."""

import ast
import hashlib
import json
import re
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from codim.imports import Module, closure, file_of, module_in, read_module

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

    def find(name: str) -> Module | None:
        package = name.partition(".")[0]
        followed = package in packages or (len(packages) > 1 and _is_local(package))
        return _module(name) if followed else None

    own = _script(script)
    found = {"": own} | closure([*modules, *own.imports], find)
    return digest_of({name: _meaning_digest(module) for name, module in found.items()})


_script = cache(read_module)


@cache
def _is_local(package: str) -> bool:
    return file_of(Path(), package) is not None


@cache
def _module(name: str) -> Module | None:
    if PLUMBING.match(name):
        return None
    return next(filter(None, (module_in(folder, name) for folder in _homes(name.partition(".")[0]))), None)


@cache
def _homes(package: str) -> list[Path]:
    """The folders that Python would import `package` from. Importing it to ask could load torch."""
    if (spec := PathFinder.find_spec(package)) is None:
        return []
    return [Path(place).parent for place in spec.submodule_search_locations or [str(spec.origin)]]


@cache
def _meaning_digest(module: Module) -> str:
    """The digest of a module's code without its comments, docstrings and layout."""
    tokens: list[str] = []
    pending: list[Any] = [module.tree]
    # `ast.dump` and `ast.unparse` differ between Python versions, which add empty fields and f-string pieces.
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
            _drop_inert(node)
            filled = []
            for name in node._fields:
                if name != "ctx" and (value := getattr(node, name, None)) is not None and value != []:
                    filled.append(name)
                    pending.append(value)
            tokens.append(f"{kind.__name__}({','.join(filled)})")
        else:
            tokens.append(repr(node))
    return digest_of(tokens)


def _drop_inert(node: ast.AST) -> None:
    if isinstance(node, ast.JoinedStr):
        node.values = [part for part in node.values if getattr(part, "value", None) != ""]
    elif isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False):
        node.body = node.body[1:]
