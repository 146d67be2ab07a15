"""A function with some of its keywords, named for a job to import, and checked against its source when planned."""

import ast
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from codim.errors import UserError
from codim.imports import read_module
from codim.plan.digest import module_named, names_a_file, public_names
from codim.plan.sources import Source, file_source

Call = dict[str, Any]


def call(function: str, /, **keywords: Any) -> Call:
    """Name a function and some of its keywords, for a job to import and call later.

    `function` is written as `module:name`. The name and the keywords are checked against the source at once, without
    importing it. The job runs again if that code changes, or the contents of a file among the keywords.
    """
    module, _, name = function.partition(":")
    if module == "codim" and name in public_names():
        function = f"{public_names()[name]}:{name}"
    if (known := parameters_of(function)) is not None and (unknown := sorted(keywords.keys() - known.keys())):
        raise UserError(f"{function} takes no keyword {unknown[0]}{_hint(unknown[0], list(known))}")
    own = not function.startswith("codim.")
    return {"call": function, "with": {key: _attach_sources(value, own) for key, value in keywords.items()}}


def _attach_sources(value: Any, by_name: bool) -> Any:
    """Replace each Path by its contents, and `by_name` also text that names a file."""
    if isinstance(value, Path):
        return file_source(value)
    if by_name and (path := names_a_file(value)):
        return Source.of(value, [path.absolute()])
    if isinstance(value, list | tuple):
        return [item if isinstance(item, int | float) else _attach_sources(item, by_name) for item in value]
    if isinstance(value, dict) and not is_call(value):
        return {key: _attach_sources(item, by_name) for key, item in value.items()}
    return value


def is_call(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"call", "with"}


def within(value: Any) -> Iterator[Any]:
    """The value, and the calls, sources and containers that it holds at any depth."""
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list | Source):
                yield from within(item)


def flatten_settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting by its dotted name. A call gives its function, its keywords, and the defaults of the others."""
    if is_call(value):
        yield key, value["call"]
        defaults = {name: given for name, given in (parameters_of(value["call"]) or {}).items() if given is not None}
        value = defaults | value["with"]
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten_settings(item, f"{key}.{name}" if key else name)
    else:
        yield key, f"{Path(value.place).name} ({value.sha256[:8]})" if isinstance(value, Source) else value


@cache
def parameters_of(function: str, *, named: bool = False) -> dict[str, Any] | None:
    """A function's keywords with their literal defaults, or None if it may take others. `named` overlooks `**`."""
    home, colon, name = function.partition(":")
    if not colon or (module := module_named(home)) is None:
        raise UserError(f"{function} must be module:function, of a Python module that is installed or in this folder")
    module = read_module(module.file)
    match next((node for node in module.tree.body[::-1] if getattr(node, "name", None) == name), None):
        case ast.FunctionDef(args=arguments):
            return _keywords(arguments, named)
        case ast.ClassDef(body=body, bases=bases, decorator_list=decorators):
            if init := next((node for node in body if getattr(node, "name", None) == "__init__"), None):
                return _keywords(init.args, named)  # type: ignore[attr-defined]
            fields = {
                ast.unparse(node.target): _literal(node.value) for node in body if isinstance(node, ast.AnnAssign)
            }
            return fields if decorators and not bases else None
    words = {getattr(node, field, None) for node in ast.walk(module.tree) for field in ("id", "name", "asname")}
    if not words & {name.partition(".")[0], "*", "__getattr__"} or home == "codim":
        defined = [node.name for node in module.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise UserError(f"{module.file} has no {name}{_hint(name, defined)}")
    return None


def _keywords(arguments: ast.arguments, named: bool) -> dict[str, Any] | None:
    padded = [*(None for _ in arguments.args), *arguments.defaults]
    defaults = padded[len(arguments.defaults) :]  # they belong to the last arguments
    pairs = zip([*arguments.args, *arguments.kwonlyargs], [*defaults, *arguments.kw_defaults], strict=True)
    known = {parameter.arg: _literal(default) for parameter, default in pairs}
    return None if arguments.kwarg and not named else known


def _literal(node: ast.expr | None) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def _hint(word: str, known: list[str]) -> str:
    near = get_close_matches(word, known, n=1)
    return f": did you mean {near[0]}?" if near else ""
