"""What a stage asks of the function that it runs, so that one that breaks it fails there, and by name."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.errors import UserError
from codim.geometry.points import as_array
from codim.jobs.job import Job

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
