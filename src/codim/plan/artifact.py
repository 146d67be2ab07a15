"""A file of the workflow, named after everything that decides its contents, and the calls that make it."""

import ast
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import codim
from codim.cache.digests import (
    Code,
    Source,
    code_of,
    digest_of,
    file_source,
    module_named,
    names_a_file,
    public_names,
    read_module,
)
from codim.cache.files import Ledger
from codim.errors import UserError
from codim.locations import project_root
from codim.plan.costs import Cost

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


SCRIPTS = project_root() / "workflow" / "scripts"
FOLDERS = {
    "intake": "studies",
    "dataset": "datasets",
    "train": "models",
    "attack": "adversarial",
    "evaluate": "evaluations",
}
_SHORT_MINUTES = 60
_NOT_SETTINGS = ("columns", "seeds", "reads", "draw", "annotate", "notes", "style", "added_columns", "setting_columns")


@dataclass(frozen=True, eq=False)
class Artifact:
    """The output of one run of `workflow/scripts/<stage>.py`.

    `settings`, the code and the inputs' digests make its digest; `hints` and `cost` do not. The
    `columns` setting describes it in the tables, and passes on to whatever is made from it.
    """

    stage: str
    label: str
    settings: dict[str, Any]
    inputs: dict[str, Artifact] = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)

    @cached_property
    def digest(self) -> str:
        inputs = {name: made.digest for name, made in self.inputs.items()}
        settings = json.dumps(self.settings, sort_keys=True, default=lambda source: source.sha256)
        return digest_of([settings, self.code.digest, inputs])

    @cached_property
    def code(self) -> Code:
        modules = frozenset(value["call"].partition(":")[0] for value in within(self.settings) if is_call(value))
        script = "figure" if self.stage == "svg" else self.stage
        return code_of(SCRIPTS / f"{script}.py", modules)

    @cached_property
    def files(self) -> dict[str, str]:
        """The checksums of the user's files that it reads."""
        sources = [value for value in within(self.settings) if isinstance(value, Source)]
        return {file: sha256 for source in (*sources, *self.code.named) for file, sha256 in source.files.items()}

    @property
    def temporary(self) -> bool:
        return bool(self.hints.get("temporary"))

    @cached_property
    def short(self) -> bool:
        """Whether a cluster may run it in a bundle. No bundle waits for a long attack, so none waits for itself."""
        cheap = self.cost.device == "cpu" and self.cost.threads == 1 and self.cost.minutes <= _SHORT_MINUTES
        return cheap and all(made.short for made in self.inputs.values() if made.stage in ("attack", "evaluate"))

    @cached_property
    def name(self) -> str:
        return f"{self.label}-{self.digest}"

    @cached_property
    def path(self) -> str:
        return f"data/{FOLDERS[self.stage]}/{'temporary/' if self.temporary else ''}{self.name}.h5"

    @property
    def columns(self) -> dict[str, Any]:
        return dict(self.settings.get("columns", {}))

    @cached_property
    def own_settings(self) -> dict[str, Any]:
        """The settings by dotted names, with lists as text."""
        found = flatten_settings({key: value for key, value in self.settings.items() if key not in _NOT_SETTINGS})
        return {
            key: json.dumps(value, default=lambda source: Path(source.place).name)
            if isinstance(value, list | tuple)
            else value
            for key, value in found
        }

    @property
    def origin(self) -> dict[str, Any] | None:
        return None

    def lineage(self) -> Iterator[Artifact]:
        """Yield this file and all that it is made from."""
        yield self
        for made in self.inputs.values():
            yield from made.lineage()

    @cached_property
    def description(self) -> str:
        """The job, as `codim.jobs.job` reads it."""
        job = {
            "output": self.path,
            "inputs": {name: made.path for name, made in self.inputs.items()},
            "settings": self.settings,
            "hints": {"device": self.cost.device, "digest": self.digest, **self.hints},
            "code": self.code.meanings,
            "checksums": self.code.checksums,
            "files": self.files,
            "origin": self.origin,
        }
        return json.dumps(job, default=lambda source: source.place)


@dataclass(frozen=True, eq=False)
class Published(Artifact):
    """A figure or page, whose name is fixed. Its `Ledger` records its digest."""

    folder: str = "figures"
    suffix: str = "pdf"
    caption: str = ""
    scale: str = "paper"

    @cached_property
    def name(self) -> str:
        return self.label

    @cached_property
    def path(self) -> str:
        return f"{self.folder}/{self.label}.{self.suffix}"

    @property
    def paths(self) -> list[Path]:
        suffixes = (".pdf", ".png", ".csv") if self.suffix == "pdf" else (f".{self.suffix}",)
        return [Path(self.path).with_suffix(suffix) for suffix in suffixes]

    @property
    def current(self) -> bool:
        return Ledger(Path(self.path)).digest == self.digest and all(path.exists() for path in self.paths)

    @cached_property
    def own_jobs(self) -> list[Artifact]:
        """The jobs of this figure's lineage, less other figures and theirs."""
        cached = [made for made in self.inputs.values() if not isinstance(made, Published)]
        return [self, *{each.path: each for made in cached for each in made.lineage()}.values()]

    @cached_property
    def used_settings(self) -> dict[str, list[str]]:
        """Each setting that its files are made with, and the values that it takes."""
        found: dict[str, dict[str, None]] = {}
        for made in self.own_jobs:
            for key, value in made.own_settings.items():
                if value is not None:
                    found.setdefault(key, {})[str(value)] = None
        return {key: list(values) for key, values in sorted(found.items())}

    @cached_property
    def origin(self) -> dict[str, Any] | None:
        """What its ledger keeps, so that `codim status` can say later what has changed."""
        if "config" not in self.hints:
            return None
        in_order = [*(made for stage in FOLDERS for made in self.own_jobs if made.stage == stage), self]
        code = {file: meaning for made in in_order for file, meaning in made.code.meanings.items() if meaning}
        files = {file: sha256[:12] for made in self.own_jobs for file, sha256 in made.files.items()}
        return {
            "config": self.hints["config"],
            "settings": self.used_settings if self.stage == "figure" and "summarize" not in self.settings else {},
            "code": {_portable_name(file): meaning for file, meaning in code.items()},
            "files": {_portable_name(file): sha256 for file, sha256 in files.items()},
        }


@cache
def _portable_name(file: str) -> str:
    """A file's name wherever codim and the working folder are."""
    package = Path(codim.__file__).parent
    for folder, base in (SCRIPTS, project_root()), (package, package.parent):
        if Path(file).is_relative_to(folder):
            return str(Path(file).relative_to(base))
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
