"""What is built, what would run, what that would cost, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from codim.errors import UserError
from codim.files import Ledger
from codim.plan.artifact import Artifact, Published
from codim.results.folder import jobs_for, plan_targets, target_named
from codim.results.reasons import Reasons
from codim.studies.names import FOLDER as STUDIES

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
