"""Why a target is not current: what has changed since its ledger was written."""

import copy
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from codim.config import Config
from codim.errors import UserError
from codim.files import Ledger
from codim.nested import Key, leaves
from codim.plan.artifact import Published
from codim.plan.catalogue import Catalogue
from codim.results.folder import plan_targets

_DEFAULT = object()


class Reasons:
    """The reasons why targets are out of date, under the config with these `values`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._undone: dict[tuple[Key, str], Catalogue | None] = {}

    def of(self, target: Published) -> list[str]:
        ledger = Ledger(Path(target.path))
        if target.current or not any(path.exists() for path in (ledger.path, *target.paths)):
            return []
        if ledger.digest == target.digest:
            return [f"{path} is missing" for path in target.paths if not path.exists()]
        if target.stage == "study":
            return ["its data, its models, its options or the code changed"]
        if not (then := ledger.origin) or not (now := target.origin):
            return ["it has no record of its origin: an earlier release drew it, or the drawing was interrupted"]
        keys = list(self._keys(target, then["config"], now["config"]))
        edits = [f"{file} changed" for kind in ("code", "files") for file in _changed_files(then[kind], now[kind])]
        if not keys:  # a setting would explain other files, and the jobs' other arguments
            edits += [f"{file} is new" for file in now["files"].keys() - then["files"].keys()]
            edits += [f"{file} is no longer read" for file in then["files"].keys() - now["files"].keys()]
            edits += _arguments(then["settings"], now["settings"])
        figures = [made for made in target.inputs.values() if isinstance(made, Published)]
        if behind := [made.name for made in figures if not made.current]:
            more = f" and {len(behind) - 4} more" if len(behind) > 4 else ""
            edits.append(f"it needs {', '.join(behind[:4])}{more}")
        return [*keys, *edits] or ["its figures were redrawn" if figures else "the code that declares it changed"]

    def _keys(self, target: Published, then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
        """The changed keys that matter: with its old value, each would give the target another digest."""
        before, after = dict(leaves(then)), dict(leaves(now))
        for key in sorted(before.keys() | after.keys()):
            if (old := before.get(key, _DEFAULT)) != (new := after.get(key, _DEFAULT)):
                undone = self._plan_with(key, old)
                if undone is None or (other := undone.find(target.stage, target.name)) is None:
                    matters = undone is not None or self._is_about(key, target)
                else:
                    matters = other.digest != target.digest
                if matters:
                    yield f"{'.'.join(key)} was {_text(key, old)}, and is now {_text(key, new)}"

    def _is_about(self, key: Key, target: Published) -> bool:
        """Whether a key that cannot be undone alone matters to the target, which it does if its section does."""
        while key := key[:-1]:
            if (undone := self._plan_with(key, _DEFAULT)) is not None:
                other = undone.find(target.stage, target.name)
                return other is None or other.digest != target.digest
        return True

    def _plan_with(self, key: Key, value: Any) -> Catalogue | None:
        if (case := (key, _text(key, value))) not in self._undone:
            section = values = copy.deepcopy(dict(self.values))
            for name in key[:-1]:
                section[name] = dict(section.get(name) or {})
                section = section[name]
            section.pop(key[-1], None)
            if value is not _DEFAULT:
                section[key[-1]] = value
            try:
                self._undone[case] = plan_targets(values)
            except UserError:
                self._undone[case] = None
        return self._undone[case]


def _changed_files(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in now if name in then and then[name] != now[name]]


def _arguments(then: Mapping[str, list[str]], now: Mapping[str, list[str]]) -> list[str]:
    """The changed arguments of the functions that a target's jobs call, which a user's experiment can set."""
    listed = {key: [", ".join(side.get(key, ["unset"])) for side in (then, now)] for key in {**then, **now}}
    return [f"the argument {key} was {old}, and is now {new}" for key, (old, new) in listed.items() if old != new]


def _text(key: Key, value: Any) -> str:
    if value is _DEFAULT:
        value = dict(leaves(Config().model_dump(mode="json"))).get(key)
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value)
