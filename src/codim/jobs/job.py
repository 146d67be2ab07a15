"""One unit of work as a script receives it, and the contracts of the functions that it runs."""

import ast
import hashlib
import inspect
import json
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from codim.cache import store
from codim.cache.digests import ast_digest
from codim.cache.files import Ledger, sha256_of
from codim.cache.watch import Watch, is_users
from codim.errors import UserError
from codim.points import as_array

_CHANGED = "{} changed after this run was planned, so nothing was saved. Run the command again."


class Unsaved(UserError):
    """The job ran or read something that is not in its digest."""


@dataclass(frozen=True)
class Job:
    """A job, whose `settings` decide the result. `hints`, such as the device or a download mirror, do not.

    The digest holds the modules in `code`, by the digests of their syntax, and the user's `files`, by their checksums.
    """

    output: Path
    inputs: dict[str, Path]
    settings: dict[str, Any]
    hints: dict[str, Any]
    code: dict[Path, str | None] = field(default_factory=dict)
    files: dict[Path, tuple[int, ...]] = field(default_factory=dict)  # each one's state when its checksum was right
    watch: Watch = field(default_factory=Watch)
    origin: dict[str, Any] | None = None
    checksums: dict[str, str] = field(default_factory=dict)  # of the modules as planned, which spares parsing them
    refusals: list[str] = field(default_factory=list)

    @classmethod
    def start(cls, description: str, watch: Watch) -> Job:
        given, files = json.loads(description), {}
        for name, sha256 in given["files"].items():
            files[Path(name).resolve()] = _state(Path(name))
            if not Path(name).is_file() or sha256_of(Path(name)) != sha256:
                raise Unsaved(_CHANGED.format(name))
        code = {Path(name).resolve(): meaning for name, meaning in given["code"].items()}
        inputs = {name: Path(path) for name, path in given["inputs"].items()}
        optional = {key: given[key] for key in ("origin", "checksums") if key in given}
        job = cls(Path(given["output"]), inputs, given["settings"], given["hints"], code, files, watch, **optional)
        if job.runs_users_code:
            watch.follow_files()
        watch.check = job.check_source
        for path, source in watch.sources.items():
            job.check_source(path, source)
        return job

    def function(self, *keys: str) -> Callable[..., Any]:
        """The function that the setting under these `keys` calls for, with its keywords bound."""
        setting = self.settings
        for key in keys:
            setting = setting[key]
        function: Callable[..., Any] = _bind_calls(setting)
        return function

    @contextmanager
    def create(self, kind: str, seeds: Sequence[int] = ()) -> Iterator[h5py.File]:
        """The job's cached file."""
        provenance = {**self.settings, "inputs": {name: path.name for name, path in self.inputs.items()}}
        with store.create(self.output, kind, provenance, seeds, durable=not self.hints.get("temporary")) as file:
            yield file
            self._check()

    def publish(self, contents: Mapping[Path, bytes], dropped: Iterable[Path] = ()) -> None:
        """Write the job's figure or page, and the files beside it."""
        self._check()
        Ledger(self.output).publish(self.hints["digest"], contents, dropped, self.origin)

    @cached_property
    def runs_users_code(self) -> bool:
        _, *modules = [*self.code, *(path for path in self.files if path.suffix == ".py")]  # the script comes first
        return any(is_users(str(path)) for path in modules)

    def check_source(self, path: Path, source: bytes) -> None:
        """Check a module before it runs, so that not even a checkpoint comes from other code."""
        untouched = self.checksums.get(str(path)) == hashlib.sha256(source).hexdigest()
        if (path := path.resolve()) in self.code:
            if self.code[path] and not untouched and self.code[path] != ast_digest(ast.parse(source)):
                self.refusals.append(_CHANGED.format(path))
        elif path not in self.files and (self.runs_users_code or not is_users(str(path))):
            self.refusals.append(
                f"the job ran {path}, which its digest does not cover, so nothing was saved. Import it with an "
                "import statement, from the working folder or a folder on PYTHONPATH."
            )
        if self.refusals:
            raise Unsaved(self.refusals[0])

    def _check(self) -> None:
        if self.refusals:  # the user's code may have caught it
            raise Unsaved(self.refusals[0])
        written = {path.resolve() for path in self.watch.written}
        for path, state in self.files.items():
            if _state(path) != state and path not in written:
                raise Unsaved(_CHANGED.format(path))
        given = [*self.inputs.values(), *(Path(str(value)) for value in self.hints.get("source", {}).values())]
        for path in map(Path.resolve, self.watch.read):
            checkpoint = path.name.startswith(self.output.stem)
            if (
                not checkpoint
                and path not in self.files
                and not any(path.is_relative_to(each.resolve()) for each in given)
            ):
                raise Unsaved(
                    f"the job read {path}, which its digest does not cover, so nothing was saved. In an experiment, "
                    "pass it or its folder to `call` as a pathlib.Path. In a model, read it when the model is built."
                )


def _state(path: Path) -> tuple[int, ...]:
    """A file's state, which changes with any write, even one that puts back the contents and the modification time."""
    if not path.exists():
        return ()
    found = path.stat()
    return found.st_ino, found.st_size, found.st_ctime_ns


def _bind_calls(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"call", "with"}:
        return partial(resolve_name(value["call"]), **{k: _bind_calls(v) for k, v in value["with"].items()})
    return value


_NOTHING = object()


@dataclass(frozen=True)
class Contract:
    """A function that plays a `role`, such as "attack". Its `name` is module:function."""

    role: str
    name: str
    function: Callable[..., Any]

    @classmethod
    def of(cls, job: Job, key: str, role: str) -> Contract:
        return cls(role, job.settings[key]["call"], job.function(key))

    @property
    def users(self) -> bool:
        """Whether the function is the user's. Checks that cost time are only for those, since ours have their tests."""
        return not self.name.startswith("codim.")

    @property
    def signature(self) -> inspect.Signature:
        """The signature, with annotations unevaluated: a user's may name what only a type checker imports."""
        return inspect.signature(self.function, annotation_format=Format.STRING)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            given = [*(type(value).__name__ for value in arguments), *(f"{key}=…" for key in keywords)]
            raise self.broken(f"take the arguments ({', '.join(given)})", str(error)) from None
        with self.running():
            return self.function(*arguments, **keywords)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Add the function's name to an error inside the block, which keeps its traceback."""
        try:
            yield
        except Exception as error:
            error.add_note(f"It was raised in the {self.role} {self.name}.")
            raise

    def require(self, holds: Any, duty: str, found: Any = _NOTHING) -> None:
        """Raise unless the `duty` holds. `found` is text, or the value that breaks it."""
        if not holds:
            raise self.broken(duty, "" if found is _NOTHING else f"it gave {_describe(found)}")

    def require_kept(self, settings: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Refuse `given` values that differ from the run's `settings` of the same name, which would mislabel it."""
        for name in settings.keys() & given.keys() if self.users else ():
            kept = all(each == settings[name] or str(each) == str(settings[name]) for each in np.ravel(given[name]))
            self.require(kept, f"use another name than {name}, which is a setting of the run")

    def broken(self, duty: str, fault: str) -> UserError:
        reason = f" ({fault})" if fault else ""
        return UserError(f"the {self.role} {self.name} must {duty}{reason}. docs/extending.md has its contract.")


def _describe(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return str(value)
    if isinstance(value, tuple) and all(isinstance(size, int) for size in value):
        return f"the shape {tuple(value)}"
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return f"a value of type {type(value).__name__}{shape}"


def as_numbers(contract: Contract, name: str, value: Any) -> NDArray:
    """An array, a tensor or a list as an array of numbers."""
    try:
        array = np.asarray(as_array(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise contract.broken(f"give {name} as an array of numbers", str(error)) from None
    contract.require(array.dtype.kind in "biuf", f"give {name} as an array of numbers", f"the type {array.dtype}")
    return array
