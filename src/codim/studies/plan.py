"""The studies of users' own data. Their cached files are named by contents, so studies share them."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from codim.config import Config
from codim.config.study import GIVEN, Study
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import Artifact, Published, call
from codim.plan.sources import templates
from codim.studies.names import FOLDER, JSON_FILE, SUMMARY_FILE, check_name_is_free, contents_of, options_of, subject_of
from codim.studies.sources import Sources
from codim.studies.steps import Step, study_steps


@dataclass(frozen=True, eq=False)
class StudyPage(Published):
    @cached_property
    def path(self) -> str:
        return f"{self.folder}/{self.label}/report.html"

    @property
    def paths(self) -> list[Path]:
        return [Path(self.path).with_name(name) for name in ("report.html", SUMMARY_FILE, JSON_FILE)]

    @cached_property
    def origin(self) -> dict[str, Any]:
        return dict(self.settings["origin"])


def page(config: Config, name: str, study: Study) -> StudyPage:
    """Declare a study's page, and the jobs that it needs."""
    try:
        sources = Sources.of(study, os.environ)
    except UserError as error:
        raise UserError(f"config key studies.{name}: {error}") from None
    check_name_is_free(name, held := contents_of(study, sources))
    if "CODIM_PYTHON" in os.environ:  # Snakemake is running, and its cluster jobs will plan again
        os.environ.update(sources.hand_over())
    data, device = sources.intake, stages.device_for(config, heavy=False)
    describe = call("codim.datasets.description:Description.read", path=data.path)
    trainable = {model: source.built.trainable for model, source in sources.models.items()}
    inputs = {"dataset": data}
    for step in study_steps(study, trainable, describe, device, device):
        for batch, evaluation in enumerate(_evaluations(step, sources, device, config.seeds_per_job)):
            inputs[f"{step.name} {batch}" if batch else step.name] = evaluation
    settings = {
        "name": name,
        "contents": held,
        "options": options_of(study),
        "origin": subject_of(study, sources),
        "templates": templates(Path(__file__).with_name("report.html")),
    }
    return StudyPage("study", name, settings, inputs, cost=data.cost, folder=FOLDER, suffix="html")


def _evaluations(step: Step, sources: Sources, device: str, seeds_per_job: int) -> list[Artifact]:
    """Declare a step's evaluations: one for each batch of seeds that it trains, or else one of the data."""
    data, label, classifiers = sources.intake, step.label, step.classifiers
    cost = replace(data.cost, device=device) if step.model or step.training else data.cost
    if step.model:
        source = sources.models[step.model]
        files = {"model": source.for_jobs, "weights": source.weights}
        build = call("codim.studies.given:given_model", **files, state=source.built.state, device=device)
        if not step.training:
            label = f"{label}-{source.built.identity}"  # by which the next run finds the witnesses
            classifiers = {GIVEN: build}
    else:
        build = call("codim.studies.networks:SizedByWeights")
    subjects = [data]
    if step.training:
        batches = stages.seed_batches(step.training.retrainings, seeds_per_job)
        subjects = stages.networks(data, step.training.label, build, step.training.fit, batches, cost)
    options: dict[str, Any] = {"sample": step.sample, "cost": cost, "classifiers": classifiers, **step.columns}
    return [stages.evaluation(subject, label, step.measure, **options) for subject in subjects]
