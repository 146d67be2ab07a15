"""A figure as an experiment declares it, and what its table and footnote say about its settings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from codim.config.fields import Section, keys_of
from codim.plan.artifact import Artifact, Call, Published

_MEASURED = "seed", "status", "kind", "classifier", "epsilon", "accuracy", "loss", "share"


@dataclass(frozen=True)
class Declaration:
    """A figure: `draw` gets the rows of all `evaluations`, then those that `tabulate` returns.

    `scale` is `paper`, `shortened` (a lighter recipe or sample that still supports verdicts) or `smoke`
    (too small, or too unlike the paper's settings, for a verdict). `annotate` may change the joined table first.
    """

    caption: str
    draw: Call
    evaluations: Iterable[Artifact] = ()
    tabulate: Call | None = None
    notes: Sequence[str] = ()
    scale: str = "paper"
    annotate: Call | None = None

    def publish(self, name: str, folder: str) -> Published:
        distinct = {made.name: made for made in self.evaluations}.values()
        inputs = {f"table{index}": made for index, made in enumerate(distinct)}
        added = _distinguishing_columns(inputs)
        described = [*(made.columns for made in inputs.values()), *added.values()]
        settings = {
            "draw": self.draw,
            "tabulate": self.tabulate,
            "notes": [note for note in self.notes if note],
            "added_columns": added,
            "setting_columns": list(dict.fromkeys(column for columns in described for column in columns)),
            **({"annotate": self.annotate} if self.annotate else {}),
        }
        return Published("figure", name, settings, inputs, folder=folder, caption=self.caption, scale=self.scale)


def changed_settings(section: Section, default: Section, *prefixes: str) -> dict[str, tuple[Any, Any]]:
    """The keys under `prefixes` that differ from the default, each with both values."""
    pairs = zip(keys_of(section), keys_of(default), strict=True)
    return {
        key: (ours, theirs) for (key, ours, _), (_, theirs, _) in pairs if ours != theirs and key.startswith(prefixes)
    }


def changes_note(changes: dict[str, tuple[Any, Any]], whose: str) -> str:
    listed = "; ".join(f"{key} {_text(ours)} ({_text(theirs)})" for key, (ours, theirs) in changes.items())
    return f"Settings that differ from {whose} (in brackets): {listed}." if changes else ""


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


def _distinguishing_columns(evaluations: dict[str, Artifact]) -> dict[str, dict[str, Any]]:
    """A further column for each setting that is all that tells some evaluations' rows from others'."""
    alike = defaultdict(list)
    for made in evaluations.values():
        alike[repr(sorted(made.columns.items())), made.settings["measure"]["call"]].append(made)
    keys: dict[str, None] = {}
    for group in alike.values():
        if len({tuple(made.settings["seeds"][:1]) for made in group}) < len(group):  # not only batches of one run
            found = list(map(_all_settings, group))
            keys |= {key: None for each in found for key in each if any(o.get(key) != each[key] for o in found)}
    if not keys:
        return {}
    taken = [
        *_MEASURED,
        *(key.rpartition(".")[2] for key in keys),
        *(name for made in evaluations.values() for name in made.columns),
    ]
    names = {key: f"setting.{key}" if taken.count(short := key.rpartition(".")[2]) > 1 else short for key in keys}
    settings = {name: _all_settings(made) for name, made in evaluations.items()}
    return {name: {column: own.get(key) for key, column in names.items()} for name, own in settings.items()}


def _all_settings(made: Artifact) -> dict[str, Any]:
    """A file's settings and its inputs'. Examples may come from other networks than those scored on them."""
    settings = dict(made.own_settings)
    for name, source in made.inputs.items():
        for key, value in _all_settings(source).items():
            if settings.setdefault(key, value) != value:
                settings[f"{name}.{key}"] = value
    return settings
