"""What is built, what would run, what that would cost, and why."""

import copy
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from codim.cache.files import Ledger
from codim.config import Config
from codim.errors import UserError
from codim.plan.artifact import Artifact, Published
from codim.plan.catalogue import Catalogue
from codim.provenance import Key, leaves
from codim.results.folder import jobs_for, plan_targets, target_named
from codim.studies.sources import FOLDER as STUDIES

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


_STAGES = "dataset", "train", "attack", "evaluate"
_MOST_REASONS = 6


def status(values: Mapping[str, Any], names: Sequence[str] = (), options: str = "") -> Iterator[str]:
    """The lines of a table of the targets with these `names`, or of all. `options` give Snakemake the same config."""
    catalogue, reasons = plan_targets(values), Reasons(values)
    studies = {f"{STUDIES}/{name}/report.html": name for name in catalogue.studies}
    if names:
        studies = {
            path: name for path, name in studies.items() if path in names or name in {*names} - {*catalogue.targets}
        }
        figures = [name for name in names if name not in (*studies, *studies.values())]
        targets = list(dict.fromkeys(target_named(catalogue, name) for name in figures))
    else:
        exported = [made for made in catalogue.exports if Path(made.path).exists()]
        targets = [*(made for made in catalogue.page.inputs.values() if isinstance(made, Published)), catalogue.page]
        targets += exported
    width, refused = max(map(len, [*(made.path for made in targets), *studies])), {}
    for path, name in studies.items():
        try:
            targets.append(catalogue.studies[name]())
        except UserError as error:
            refused[path] = error

    def line(target: str, state: str, minutes: str, jobs: str) -> str:
        return f"{target:{width}}  {state:11}  {minutes:>12}  {jobs}".rstrip()

    yield line("Target", "State", "Core-minutes", "Would run")
    for target in targets:
        jobs, foreign = jobs_for([target]), Ledger(Path(target.path)).foreign(target.paths)
        why = reasons.of(target)
        if foreign:
            state = "blocked"
        elif not jobs:
            state = "built"
        else:
            state = "out of date" if why else "not built"
        yield line(target.path, state, _minutes(jobs), _job_counts(jobs))
        if foreign:
            why = [f"codim did not write {path} as it is now: move or delete it" for path in foreign]
        if len(why) > _MOST_REASONS and not names:
            why[_MOST_REASONS - 1 :] = [f"and more, which `codim status {Path(target.path).name}` lists"]
        yield from (f"    {reason}" for reason in why)
    for path, reason in refused.items():
        yield from (line(path, "blocked", "", ""), f"    {reason}")
    if jobs := jobs_for(targets):
        if len(targets) > 1:
            yield line("Together", "", _minutes(jobs), _job_counts(jobs))
        wanted = [made.path for made in targets if not made.current]
        if not names:  # the report needs all the figures
            others = [path for path in wanted if path in studies or path in (made.path for made in exported)]
            wanted = ["report", *others] if others else []
        yield f"\nTo build: {' '.join(filter(None, ['snakemake', *wanted, '--cores all', options]))}"


def _job_counts(jobs: Sequence[Artifact]) -> str:
    stages = ("dataset" if made.stage == "intake" else made.stage for made in jobs)
    counts = Counter(stage if stage in _STAGES else "draw" for stage in stages)
    return ", ".join(f"{counts[stage]} {stage}" for stage in (*_STAGES, "draw") if counts[stage])


def _minutes(jobs: Sequence[Artifact]) -> str:
    """The jobs' core-minutes, without a study's: those depend on data and models that planning does not measure."""
    known = [made for made in jobs if all(source.stage != "intake" for source in made.lineage())]
    minutes = sum(made.cost.core_seconds(made.stage) for made in known) / 60
    if not known:
        return "unknown" if jobs else ""
    text = f"{minutes:,.0f}" if minutes >= 9.95 else f"{max(minutes, 0.1):.1f}"
    return f"over {text}" if len(known) < len(jobs) else text
