"""The studies of users' own data. Their cached files are named by contents, so studies share them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from codim.config import Config
from codim.config.study import Study
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import Artifact, Call, Published, call
from codim.plan.costs import Cost
from codim.plan.sources import templates
from codim.studies.sources import FOLDER, as_built, check_name_is_free, key_of, sources_of, whole_model

_READING = {"label", "bounds", "standardize", "divide_by", "shape", "classes", "ignore", "keep", "decimal"}


@dataclass(frozen=True, eq=False)
class StudyPage(Published):
    @cached_property
    def path(self) -> str:
        return f"{self.folder}/{self.label}/report.html"


def page(config: Config, name: str, study: Study) -> StudyPage:
    """Each job costs seconds of imports, so there are few: a network's attacks run in its evaluation."""
    try:
        sources = sources_of(study)
        built = as_built(sources, study.threads)
    except UserError as error:
        raise UserError(f"config key studies.{name}: {error}") from None
    check_name_is_free(name, key_of(sources))
    cost = Cost(study.threads, 4000, seconds=2200 * min(study.threads, 2))  # two hours: the plan does not read the data
    network_cost = replace(cost, device=stages.device_for(config, heavy=False))
    reading = study.model_dump(include={*_READING, "encoding", "seed"})
    read = call("codim.datasets.intake:read_data", data=sources["data"], test=sources["test"], **reading)
    data = Artifact("intake", "study", {"read": read}, cost=cost)
    attack = study.model_dump(include={"norm", "budgets"})

    def measured(subject: Artifact, label: str, measure: Call, cost: Cost, **more: Any) -> Artifact:
        return stages.evaluation(subject, label, measure, sample=study.points, cost=cost, **more)

    def trained(label: str, fit: Call, batches: list[range]) -> list[Artifact]:
        return stages.networks(data, label, call("codim.studies.networks:SizedByWeights"), fit, batches, network_cost)

    if study.model:
        model = {"model": whole_model(sources, built), "weights": sources["weights"], "state": built and built["state"]}
        load = call("codim.studies.robustness:given_model", described_in=data.path, device=network_cost.device, **model)
        worst_case = call("codim.studies.robustness:given_worst_case", **attack)
        networks = measured(data, "worst-case", worst_case, network_cost, classifiers={"given": load}, model="given")
    else:
        (pair,) = trained("pair", call("codim.studies.networks:natural_and_robust", **attack), [range(1)])
        worst_case = call("codim.studies.robustness:trained_worst_case", **attack)
        networks = measured(pair, "worst-case", worst_case, network_cost)
    inputs = {
        "dataset": data,
        "survey": stages.evaluation(data, "survey", call("codim.studies.survey:survey", norm=study.norm)),
        "exact": measured(
            data, "exact", call("codim.studies.exact:baseline", **attack), cost, classifiers=stages.NEAREST_NEIGHBOR
        ),
        "networks": networks,
    }
    if study.codims:
        fit = call("codim.studies.networks:in_extra_dimensions", codims=study.codims)
        for batch in trained("embedded", fit, stages.seed_batches(study.retrainings, config.seeds_per_job)):
            measure = call("codim.studies.robustness:figure_nine", **attack)
            inputs[f"embedding{batch.settings['seeds'][0]}"] = measured(batch, "accuracy", measure, network_cost)
    given = {"data": study.data.name, "test": study.test and study.test.name}
    given |= {"model": study.model and study.model.rpartition("/")[2], "weights": study.weights and study.weights.name}
    settings = {
        "name": name,
        "key": key_of(sources),
        "options": study.model_dump(mode="json", exclude={"threads"}) | given,
        "templates": templates(Path(__file__).with_name("report.html")),
    }
    return StudyPage("study", name, settings, inputs, cost=cost, folder=FOLDER, suffix="html")
