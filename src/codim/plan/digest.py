"""The code that a job can run, which goes into the name of its file."""

import ast
import os
import re
import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import codim
from codim.imports import Module, ast_digest, closure, digest_of, module_in, read_module
from codim.plan.sources import Source, file_source
from codim.watch import is_users

# These cannot change a number, so editing them invalidates nothing.
PLUMBING = (
    "codim.config",
    "codim.errors",
    "codim.files",
    "codim.fingerprints",
    "codim.imports",
    "codim.locations",
    "codim.plan",
    "codim.progress",
    "codim.provenance",
    "codim.store",
    "codim.watch",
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
