"""A study's steps, and the jobs that run them. Cached files are named by contents, so studies share them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from codim.cache.digests import templates
from codim.config import Config
from codim.config.study import BASELINE, GIVEN, HARDENED, Study
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, Published, call
from codim.studies.sources import (
    FOLDER,
    JSON_FILE,
    SUMMARY_FILE,
    Sources,
    check_name_is_free,
    contents_of,
    options_of,
    subject_of,
)


@dataclass(frozen=True)
class Training:
    """The training of a step's networks, with one seed for each retraining."""

    label: str
    fit: Call
    retrainings: int = 1


@dataclass(frozen=True)
class Step:
    """One measure of a study, with any training that comes before it.

    Attributes:
        name: The key under which `Findings` takes its results.
        label: The readable part of its cached file's name.
        sample: How many test rows it measures, or None for all.
        model: The name of the user's model that it measures, or that it trains a copy of.
        classifiers, columns: As for `stages.evaluation`.
    """

    name: str
    label: str
    measure: Call
    sample: int | None
    model: str | None = None
    training: Training | None = None
    classifiers: dict[str, Call] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)


def study_steps(
    study: Study, trainable: Mapping[str, bool], describe: Any, device: str, own_device: str
) -> Iterator[Step]:
    """List a study's steps. No measure gets a model's name, so one more model computes only itself.

    Args:
        trainable: Whether each of the user's models, by name, can be trained.
        describe: A function that returns the data's `Description`, or a `call` of one.
        device, own_device: Where the user's models run, and where the study's own networks train.
    """
    points, scale = study.points, study.model_dump(include={"norm", "budgets"})
    yield Step("survey", "survey", call("codim.studies.measures:survey", norm=study.norm), None)
    baseline = call("codim.studies.measures:baseline", norm=study.norm)
    yield Step("exact", "exact", baseline, points, classifiers=stages.NEAREST_NEIGHBOR, columns={"model": BASELINE})
    for model in trainable:
        radii = call("codim.studies.measures:given_radii", describe=describe, device=device, **study.attack)
        yield Step(f"model {model}", "worst-case", radii, points, model, columns={"model": GIVEN})
        if study.harden and trainable[model]:
            fit = call("codim.studies.hardening:harden", describe=describe, device=device, **study.hardening)
            name, training = f"model {HARDENED.format(model)}", Training("hardened", fit)
            yield Step(name, "worst-case", radii, points, model, training, columns={"model": GIVEN})
    if not trainable:
        fit = call("codim.studies.networks:natural_and_robust", device=own_device, **scale)
        radii = call("codim.studies.measures:trained_radii", describe=describe, **study.attack)
        yield Step("networks", "worst-case", radii, points, training=Training("pair", fit))
    if study.codims:
        fit = call("codim.studies.networks:in_extra_dimensions", codims=study.codims, device=own_device)
        accuracy = call("codim.studies.measures:figure_nine", **scale)
        yield Step("embedding", "accuracy", accuracy, points, training=Training("embedded", fit, study.retrainings))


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
        build = call("codim.studies.measures:given_model", **files, state=source.built.state, device=device)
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
