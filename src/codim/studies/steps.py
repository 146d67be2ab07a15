"""The steps of a study, which `plan.page` turns into jobs and `codim.study` runs in the caller's process."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from codim.config.study import BASELINE, GIVEN, HARDENED, Study
from codim.plan import stages
from codim.plan.artifact import Call, call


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
    yield Step("survey", "survey", call("codim.studies.survey:survey", norm=study.norm), None)
    baseline = call("codim.studies.exact:baseline", norm=study.norm)
    yield Step("exact", "exact", baseline, points, classifiers=stages.NEAREST_NEIGHBOR, columns={"model": BASELINE})
    for model in trainable:
        radii = call("codim.studies.given:given_radii", describe=describe, device=device, **study.attack)
        yield Step(f"model {model}", "worst-case", radii, points, model, columns={"model": GIVEN})
        if study.harden and trainable[model]:
            fit = call("codim.studies.hardening:harden", describe=describe, device=device, **study.hardening)
            name, training = f"model {HARDENED.format(model)}", Training("hardened", fit)
            yield Step(name, "worst-case", radii, points, model, training, columns={"model": GIVEN})
    if not trainable:
        fit = call("codim.studies.networks:natural_and_robust", device=own_device, **scale)
        radii = call("codim.studies.robustness:trained_radii", describe=describe, **study.attack)
        yield Step("networks", "worst-case", radii, points, training=Training("pair", fit))
    if study.codims:
        fit = call("codim.studies.networks:in_extra_dimensions", codims=study.codims, device=own_device)
        accuracy = call("codim.studies.embedding:figure_nine", **scale)
        yield Step("embedding", "accuracy", accuracy, points, training=Training("embedded", fit, study.retrainings))
