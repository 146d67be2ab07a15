"""`codim.study`: the workflow's stages in the caller's own process, on data and models in memory."""

import copy
import html
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits
from torch import nn
from tqdm.auto import tqdm

from codim.analysis.measurement import Measurement
from codim.config.study import BASELINE, GIVEN, HARDENED, Given, Study
from codim.datasets.intake import read_data
from codim.errors import UserError
from codim.files import Ledger
from codim.fingerprints import fingerprint, visible_fingerprint
from codim.imports import digest_of
from codim.jobs.baseline import nearest_neighbor
from codim.jobs.trial import Trial
from codim.models.suited import Suited, is_trainable
from codim.models.user_model import load_model
from codim.runtime import flushed_denormals, restored_switches
from codim.studies import networks
from codim.studies.answers import answers_digest, still_holds
from codim.studies.embedding import figure_nine
from codim.studies.exact import baseline
from codim.studies.findings import Findings
from codim.studies.given import given_radii, suited_radii, suited_to
from codim.studies.hardening import harden
from codim.studies.names import FOLDER, JSON_FILE, SUMMARY_FILE, check_name_is_free, contents, default_name, options_of
from codim.studies.options import validated
from codim.studies.report import earlier_files, study_files
from codim.studies.robustness import trained_radii
from codim.studies.sources import file_source
from codim.studies.survey import survey

_last_study: dict[str, Any] = {}  # its stages' results, so that one more model computes only itself


@dataclass(frozen=True, repr=False)
class Result:
    """What `study` found. A notebook shows it as the report, and `print` as the summary.

    Attributes:
        summary: The contents of `summary.json`: each model's headline numbers, the advice and the warnings.
        accuracy: A DataFrame with each model's robust accuracy at each budget.
        points: A DataFrame with the radius of each test row under each model.
        report: The path of `report.html`. The study's other files lie beside it.
    """

    summary: dict[str, Any]
    accuracy: pd.DataFrame
    points: pd.DataFrame
    report: Path

    def __repr__(self) -> str:
        return f"{self.report.with_name(SUMMARY_FILE).read_text(encoding='utf-8')}\n{self.report}"

    def _repr_html_(self) -> str:
        """A frame keeps the page's style out of the notebook's."""
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe title="The study" srcdoc="{page}" style="width: 100%; height: 48rem; border: 0"></iframe>'


@restored_switches()
def study(
    data: Any,
    label: str | int | None = None,
    *,
    test: Any = None,
    model: Any = None,
    weights: Path | str | None = None,
    models: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    **options: Any,
) -> Result:
    """Measure and compare the robustness of your models on your data, and write a report, as `codim study` does.

    Args:
        data, test: The labelled rows and, if you have them, separate test rows. Each is a path, a DataFrame or a pair
            of arrays (x, y).
        label: The name or position of the labels' column.
        model, models: One model, or a dict of several by name. Each is a classifier, which is left unchanged, or
            anything that `load_model` takes. Without any, the study trains two small networks.
        weights: A file with a state dict, for a `model` that names a function.
        name: The report's folder within `figures/studies/`.
        device: Where torch models run: "auto", "cpu" or "cuda".
        options: Any other option of the command, such as `norm="inf"` or `harden=True`: see docs/study-reference.md.
    """
    if not isinstance(models or {}, Mapping):
        raise UserError('models needs a name for each, as in models={"forest": forest}')
    shown = {"data": _shown(data, "data"), "test": _shown(test, "test"), "model": _shown(model), "weights": weights}
    shown |= {"label": label, "models": {key: _shown(each) for key, each in (models or {}).items()}}
    options = {key: value for key, value in options.items() if value is not None or key not in Study.model_fields}
    settings = validated(name, options | shown, flags=False)
    given = dict(zip(settings.given, (models or {GIVEN: model}).values(), strict=False))
    loaded = {key: _loaded(each, settings.given[key]) for key, each in given.items()}
    trainable = [key for key, each in loaded.items() if is_trainable(each)]
    if settings.harden and not trainable:
        raise UserError("harden fine-tunes torch models, and none of these models is one.")

    stages = _Stages(settings, device, data, test)
    ready = {key: suited_to(each, stages.data, stages.description, device) for key, each in loaded.items()}
    answers = {key: answers_digest(ready[key].classifier, stages.data, settings.points) for key in loaded}
    states = {key: fingerprint(each) for key, each in loaded.items()}  # one may open a session when first asked
    # A name holds the data and the models themselves, whatever the options make of them.
    rows = digest_of([_digest_as_given(data), None if test is None else _digest_as_given(test)])
    held = contents(settings, rows, {key: states[key] or visible_fingerprint(loaded[key]) for key in loaded}, trainable)
    measured = [*held, stages.rows, *answers.values()]
    check_name_is_free(name := name or default_name(settings, measured), held)
    ledger = Ledger(Path(FOLDER, name, "report.html").absolute())
    ledger.check([ledger.main])
    findings = stages.run(loaded, ready, {key: [state, answers[key]] for key, state in states.items() if state})
    digest = digest_of([measured, findings.options])
    ledger.publish(digest, study_files(ledger.main, name, held, findings, digest), earlier_files(ledger.main.parent))
    summary = json.loads(ledger.main.with_name(JSON_FILE).read_bytes())
    return Result(summary, findings.comparison.accuracy, findings.points.reset_index(drop=True), ledger.main)


def _shown(value: Any, otherwise: str | None = None) -> Any:
    """What stands for it in the options."""
    if value is None or isinstance(value, Mapping):
        return value
    return str(value) if isinstance(value, str | Path) else otherwise or type(value).__name__


def _digest_as_given(data: Any) -> str:
    if isinstance(data, str | Path):
        return file_source(Path(data)).sha256
    return visible_fingerprint([_values(part) for part in (data if isinstance(data, tuple | list) else [data])])


def _values(part: Any) -> Any:
    """Equal frames may differ in how pandas stores them."""
    if not isinstance(part, pd.DataFrame | pd.Series):
        return part
    columns = (each if each.dtype.kind in "biuf" else each.astype(str) for _, each in pd.DataFrame(part).items())
    return [(str(each.name), pd.util.hash_pandas_object(each, index=False).to_numpy()) for each in columns]


def _loaded(model: Any, given: Given) -> Any:
    if isinstance(model, str | Path | Mapping):
        return load_model(given.model, given.weights)
    if given.weights:
        raise UserError("weights need a model given as module:function. Load them into this one yourself.")
    return model


class _Stages:
    def __init__(self, settings: Study, device: str, data: Any, test: Any) -> None:
        self.settings, self.device = settings, device
        self.data, self.description = read_data(data, test=test, **settings.reading)
        self.trial = Trial(self.data, sample=settings.points)
        self.rows = digest_of([fingerprint(vars(self.data)), repr(self.description)])
        self.on_data: dict[str, Any] = {"describe": lambda: self.description, "device": device}

    def run(self, models: Mapping[str, Any], ready: Mapping[str, Suited], identities: Mapping[str, Any]) -> Findings:
        """A model with no identity is measured anew."""
        settings, norm = self.settings, self.settings.norm
        with_baseline = replace(self.trial, others={BASELINE: nearest_neighbor(self.data)})
        steps: dict[str, tuple[Any, Callable[[], Any]]] = {
            "the data's geometry": ("survey", partial(survey, Trial(self.data), norm=norm)),
            "1-NN": ("exact", partial(baseline, with_baseline, norm=norm)),
        }
        for name, model in models.items():
            key: Any = identities.get(name) and [identities[name], settings.attack]
            earlier = _last_study.get(self._digest(key))
            if earlier and not still_holds(ready[name].classifier, self.data, earlier):
                _last_study.clear()
            steps[f"model {name}"] = key, partial(self._given, ready[name])
            if settings.harden and is_trainable(model):
                key = key and [key, settings.hardening, [weight.requires_grad for weight in model.parameters()]]
                steps[f"model {HARDENED.format(name)}"] = key, partial(self._hardened, model)
        if not models:
            steps["two networks"] = settings.attack, self._pair
        if settings.codims:
            steps["extra dimensions"] = [settings.codims, settings.retrainings, settings.budgets], self._embedding
        found = self._results(steps)
        measured = {name[6:]: found[name] for name in steps if name.startswith("model ")} or found["two networks"]
        parts = found["the data's geometry"], {**measured, BASELINE: found["1-NN"]}, found.get("extra dimensions", [])
        return Findings(self.data, self.description, *parts, options_of(settings))

    def _results(self, steps: Mapping[str, tuple[Any, Callable[[], Any]]]) -> dict[str, Any]:
        """A step with no key always runs."""
        settings, found, earlier = self.settings, {}, dict(_last_study)
        _last_study.clear()
        with tqdm(steps.items(), unit="stage", leave=False, disable=None) as progress, flushed_denormals():
            for name, (key, step) in progress:
                progress.set_description(name)
                key = key and self._digest(key)
                # Threads only slow the study's own small arrays, but the caller knows what their models need.
                own = "threads" in settings.model_fields_set or not name.startswith("model ")
                with threadpool_limits(settings.threads if own else None):
                    found[name] = earlier[key] if key in earlier else step()
                _last_study.update({key: found[name]} if key else {})
        return found

    def _digest(self, key: Any) -> str:
        return digest_of([key, self.rows, self.settings.norm, self.settings.points, self.device])

    def _given(self, ready: Suited) -> Measurement:
        return suited_radii(self.trial, ready, self.description, **self.settings.attack)

    def _hardened(self, model: nn.Module) -> Measurement:
        fit = partial(harden, **self.on_data, **self.settings.hardening)
        (found,) = self._measured(
            copy.deepcopy(model), fit, partial(given_radii, **self.on_data, **self.settings.attack)
        )
        return found

    def _pair(self) -> dict[str, Measurement]:
        fit = partial(networks.natural_and_robust, norm=self.settings.norm, budgets=self.settings.budgets, device="cpu")
        measure = partial(trained_radii, describe=self.on_data["describe"], **self.settings.attack)
        return {each.table["model"][0]: each for each in self._measured(networks.SizedByWeights(), fit, measure)}

    def _embedding(self) -> list[pd.DataFrame]:
        fit = partial(networks.in_extra_dimensions, codims=self.settings.codims or (), device="cpu")
        measure = partial(figure_nine, norm=self.settings.norm, budgets=self.settings.budgets)
        seeds = range(self.settings.retrainings)
        return [each.table for seed in seeds for each in self._measured(networks.SizedByWeights(), fit, measure, seed)]

    def _measured(
        self, network: nn.Module, fit: Callable[..., Any], measure: Callable[[Trial], Measurement], seed: int = 0
    ) -> Iterable[Measurement]:
        """The training and evaluation stages, with no file between them."""
        for facts in fit(network, self.data, seed=seed):
            facts = {"seed": seed} | {key: value for key, value in facts.items() if key not in ("losses", "suffix")}
            trial = replace(self.trial, network=network, facts=facts)
            found = Measurement(pd.DataFrame(index=[0])) if trial.diverged else measure(trial)
            yield replace(found, table=found.table.assign(**facts))
