"""The studies of users' own data. Their cached files are named by contents, so studies share them."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from codim.config import Config
from codim.config.study import BASELINE, GIVEN, HARDENED, Study
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, Published, call
from codim.plan.costs import Cost
from codim.plan.sources import templates
from codim.studies.names import FOLDER, JSON_FILE, SUMMARY_FILE, check_name_is_free, contents_of, options_of, subject_of
from codim.studies.sources import Sources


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
    """Each model is measured alone, and its name is no part of that, so one more model computes only itself."""
    try:
        sources = Sources.of(study, os.environ)
    except UserError as error:
        raise UserError(f"config key studies.{name}: {error}") from None
    check_name_is_free(name, held := contents_of(study, sources), sources)
    if "CODIM_PYTHON" in os.environ:  # Snakemake is running, and its cluster jobs will plan again
        os.environ.update(sources.hand_over())
    data, cost = sources.intake, sources.intake.cost
    network_cost = replace(cost, device=stages.device_for(config, heavy=False))
    describe = call("codim.datasets.description:Description.read", path=data.path)
    on_data = {"describe": describe, "device": network_cost.device}
    scale = study.model_dump(include={"norm", "budgets"})

    def measured(subject: Artifact, label: str, measure: Call, cost: Cost = network_cost, **more: Any) -> Artifact:
        return stages.evaluation(subject, label, measure, sample=study.points, cost=cost, **more)

    def trained(label: str, fit: Call, batches: list[range], architecture: Call | None = None) -> list[Artifact]:
        architecture = architecture or call("codim.studies.networks:SizedByWeights")
        return stages.networks(data, label, architecture, fit, batches, network_cost)

    baseline = call("codim.studies.exact:baseline", norm=study.norm)
    inputs = {
        "dataset": data,
        "survey": stages.evaluation(data, "survey", call("codim.studies.survey:survey", norm=study.norm), cost=cost),
        "exact": measured(data, "exact", baseline, cost, classifiers=stages.NEAREST_NEIGHBOR, model=BASELINE),
    }
    for model, source in sources.models.items():
        files = {"model": source.for_jobs, "weights": source.weights}
        load = call("codim.studies.given:given_model", **files, state=source.built.state, device=network_cost.device)
        radii = call("codim.studies.given:given_radii", **on_data, **study.attack)
        label = f"worst-case-{source.built.identity}"  # by which the next run finds the witnesses
        inputs[f"model {model}"] = measured(data, label, radii, classifiers={GIVEN: load}, model=GIVEN)
        if study.harden and source.built.trainable:
            fit = call("codim.studies.hardening:harden", **on_data, **study.hardening)
            (hardened,) = trained("hardened", fit, [range(1)], load)
            inputs[f"model {HARDENED.format(model)}"] = measured(hardened, "worst-case", radii, model=GIVEN)
    if not sources.models:
        fit = call("codim.studies.networks:natural_and_robust", device=network_cost.device, **scale)
        radii = call("codim.studies.robustness:trained_radii", describe=describe, **study.attack)
        inputs["networks"] = measured(trained("pair", fit, [range(1)])[0], "worst-case", radii)
    if study.codims:
        fit = call("codim.studies.networks:in_extra_dimensions", codims=study.codims, device=network_cost.device)
        for batch in trained("embedded", fit, stages.seed_batches(study.retrainings, config.seeds_per_job)):
            measure = call("codim.studies.embedding:figure_nine", **scale)
            inputs[f"embedding{batch.settings['seeds'][0]}"] = measured(batch, "accuracy", measure)
    settings = {
        "name": name,
        "contents": held,
        "options": options_of(study),
        "origin": subject_of(study, sources),
        "templates": templates(Path(__file__).with_name("report.html")),
    }
    return StudyPage("study", name, settings, inputs, cost=cost, folder=FOLDER, suffix="html")
