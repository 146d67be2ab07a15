"""A file of the workflow, named after everything that decides its contents."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from codim.study.sources import Source
from plan.costs import Cost
from plan.digest import code_digest, digest_of

SCRIPTS = Path(__file__).parents[1] / "scripts"
FOLDERS = {
    "intake": "studies",
    "dataset": "datasets",
    "train": "models",
    "attack": "adversarial",
    "evaluate": "evaluations",
}
_SHORT_MINUTES = 60

Call = dict[str, Any]


def call(function: str, /, **keywords: Any) -> Call:
    """A function (`module:name`) with some of its keywords, for a job to import. Its code is digested."""
    return {"call": function, "with": keywords}


@dataclass(frozen=True, eq=False)
class Artifact:
    """The output of one run of `workflow/scripts/<stage>.py`.

    `settings`, the code and the inputs' digests make its digest; `hints` and `cost` do not. The
    `columns` setting describes it in the tables, and passes on to whatever is made from it.
    """

    stage: str
    label: str
    settings: dict[str, Any]
    inputs: dict[str, "Artifact"] = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)

    @cached_property
    def digest(self) -> str:
        code = code_digest(SCRIPTS / f"{self.stage}.py", frozenset(_modules_called(self.settings)))
        inputs = {name: made.digest for name, made in self.inputs.items()}
        return digest_of([_with_sources_by("sha256", self.settings), code, inputs])

    @property
    def temporary(self) -> bool:
        return bool(self.hints.get("temporary"))

    @cached_property
    def short(self) -> bool:
        """Whether a cluster may run it in a bundle. No bundle waits for a long attack, so none waits for itself."""
        cheap = self.cost.device == "cpu" and self.cost.threads == 1 and self.cost.minutes <= _SHORT_MINUTES
        return cheap and all(made.short for made in self.inputs.values() if made.stage == "attack")

    @cached_property
    def name(self) -> str:
        return f"{self.label}-{self.digest}"

    @cached_property
    def path(self) -> str:
        return f"data/{FOLDERS[self.stage]}/{'temporary/' if self.temporary else ''}{self.name}.h5"

    @property
    def columns(self) -> dict[str, Any]:
        return dict(self.settings.get("columns", {}))

    def lineage(self) -> Iterator["Artifact"]:
        """Itself and all that it is made from."""
        yield self
        for made in self.inputs.values():
            yield from made.lineage()

    @cached_property
    def description(self) -> str:
        """The job, as its script reads it (`codim.job`)."""
        inputs = {name: made.path for name, made in self.inputs.items()}
        hints = {"device": self.cost.device, "digest": self.digest, **self.hints}
        settings = _with_sources_by("place", self.settings)
        return json.dumps({"output": self.path, "inputs": inputs, "settings": settings, "hints": hints})

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True, eq=False)
class Published(Artifact):
    """A figure or page, whose name is fixed. The file itself records its digest."""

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
    def marker(self) -> str:
        """An input whose age is all that matters: it is touched when the file is out of date.

        Each digest has its own, since Snakemake overlooks a newer input whose checksum it has on record.
        """
        return f"data/markers/{self.folder}/{self.label}-{self.digest}"

    def is_current(self) -> bool:
        return Path(self.path).exists() and f"codim:{self.digest}".encode() in Path(self.path).read_bytes()


def _with_sources_by(field_name: str, value: Any) -> Any:
    """A digest knows a user's file by its contents, and a job by its place."""
    if isinstance(value, dict):
        return {key: _with_sources_by(field_name, item) for key, item in value.items()}
    return getattr(value, field_name) if isinstance(value, Source) else value


def _modules_called(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.keys() == {"call", "with"}:
            yield value["call"].partition(":")[0]
        for item in value.values():
            yield from _modules_called(item)
