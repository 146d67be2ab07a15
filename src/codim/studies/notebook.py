"""`codim.study`: the workflow's stages in the caller's own process, on data and models in memory."""

import copy
import html
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from codim.analysis.measurement import Measurement
from codim.cache.digests import digest_of
from codim.cache.files import Ledger
from codim.cache.fingerprints import fingerprint, visible_fingerprint
from codim.config.study import GIVEN, Given, Study
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description
from codim.errors import UserError
from codim.intake.reading import read_data
from codim.jobs.trial import Trial
from codim.models.classifier import Classifier
from codim.models.external.adapting import is_trainable
from codim.models.external.loading import load_model
from codim.plan.artifact import Call
from codim.runtime import flushed_denormals, restored_switches
from codim.studies.findings import Findings
from codim.studies.measures import adapt_to_dataset, answers_digest, still_holds
from codim.studies.networks import SizedByWeights
from codim.studies.plan import Step, study_steps
from codim.studies.report import earlier_files, study_files
from codim.studies.sources import (
    FOLDER,
    JSON_FILE,
    SUMMARY_FILE,
    check_name_is_free,
    contents,
    default_name,
    input_source,
    options_of,
    validate_options,
)

_last_study: dict[str | None, list[Measurement]] = {}  # its steps' results, so that one more model computes only itself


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
        """Show the report in a frame, which keeps the page's style out of the notebook's."""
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
    shown = {
        "data": _option_text(data, "data"),
        "test": _option_text(test, "test"),
        "model": _option_text(model),
        "weights": weights,
    }
    shown |= {"label": label, "models": {key: _option_text(each) for key, each in (models or {}).items()}}
    options = {key: value for key, value in options.items() if value is not None or key not in Study.model_fields}
    settings = validate_options(name, options | shown, flags=False)
    given = dict(zip(settings.given, (models or {GIVEN: model}).values(), strict=False))
    loaded = {key: _load_if_named(each, settings.given[key]) for key, each in given.items()}
    trainable = [key for key, each in loaded.items() if is_trainable(each)]
    if settings.harden and not trainable:
        raise UserError("harden fine-tunes torch models, and none of these models is one.")

    dataset, description = read_data(data, test=test, **settings.reading)
    runner = _Runner(settings, dataset, description, loaded, device)
    classifiers = {key: adapt_to_dataset(each, dataset, description, device).classifier for key, each in loaded.items()}
    answers = {key: answers_digest(each, dataset, settings.points) for key, each in classifiers.items()}
    states = {key: fingerprint(each) for key, each in loaded.items()}  # one may open a session when first asked
    # A name holds the data and the models themselves, whatever the options make of them.
    rows = digest_of([_digest_as_given(data), None if test is None else _digest_as_given(test)])
    held = contents(settings, rows, {key: states[key] or visible_fingerprint(loaded[key]) for key in loaded}, trainable)
    measured = [*held, runner.rows, *answers.values()]
    check_name_is_free(name := name or default_name(settings, measured), held)
    ledger = Ledger(Path(FOLDER, name, "report.html").absolute())
    ledger.check(ledger.main.with_name(file) for file in ("report.html", SUMMARY_FILE, JSON_FILE))
    results = runner.run(classifiers, {key: [state, answers[key]] for key, state in states.items() if state})
    findings = Findings(dataset, description, results, options_of(settings))
    digest = digest_of([measured, findings.options])
    ledger.publish(digest, study_files(ledger.main, name, held, findings, digest), earlier_files(ledger.main.parent))
    summary = json.loads(ledger.main.with_name(JSON_FILE).read_bytes())
    return Result(summary, findings.comparison.accuracy, findings.points.reset_index(drop=True), ledger.main)


def _option_text(value: Any, otherwise: str | None = None) -> Any:
    """The text that stands for data or a model in the options."""
    if value is None or isinstance(value, Mapping):
        return value
    return str(value) if isinstance(value, str | Path) else otherwise or type(value).__name__


def _digest_as_given(data: Any) -> str:
    if isinstance(data, str | Path):
        return input_source(Path(data)).sha256
    return visible_fingerprint([_values(part) for part in (data if isinstance(data, tuple | list) else [data])])


def _values(part: Any) -> Any:
    """Hash a frame's columns by their values, since equal frames may differ in how pandas stores them."""
    if not isinstance(part, pd.DataFrame | pd.Series):
        return part
    columns = (each if each.dtype.kind in "biuf" else each.astype(str) for _, each in pd.DataFrame(part).items())
    return [(str(each.name), pd.util.hash_pandas_object(each, index=False).to_numpy()) for each in columns]


def _load_if_named(model: Any, given: Given) -> Any:
    if isinstance(model, str | Path | Mapping):
        return load_model(given.model, given.weights)
    if given.weights:
        raise UserError("weights need a model given as module:function. Load them into this one yourself.")
    return model


class _Runner:
    """Runs a study's steps in this process, with no file between training and measuring."""

    def __init__(
        self, settings: Study, data: Dataset, description: Description, models: Mapping[str, Any], device: str
    ) -> None:
        self.settings, self.data, self.models, self.device = settings, data, models, device
        self.rows = digest_of([fingerprint(vars(data)), repr(description)])
        trainable = {name: is_trainable(model) for name, model in models.items()}
        self.steps = list(study_steps(settings, trainable, lambda: description, device, "cpu"))

    def run(self, classifiers: Mapping[str, Classifier], identities: Mapping[str, Any]) -> dict[str, list[Measurement]]:
        """Return each step's results by its name, reusing those of the last study that still hold."""
        keys = [self._key(step, identities) for step in self.steps]
        for step, key in zip(self.steps, keys, strict=True):
            if not step.model or step.training or key not in _last_study:
                continue
            if not still_holds(classifiers[step.model], self.data, _last_study[key][0]):
                _last_study.clear()
        earlier, results = dict(_last_study), {}
        _last_study.clear()
        with tqdm(self.steps, unit="stage", leave=False, disable=None) as progress:
            for step, key in zip(progress, keys, strict=True):
                progress.set_description(step.name)
                results[step.name] = earlier[key] if key in earlier else self._measure(step)
                if key:
                    _last_study[key] = results[step.name]
        return results

    def _key(self, step: Step, identities: Mapping[str, Any]) -> str | None:
        """Digest all that decides a step's results. A step on a model with no identity has no key, and always runs."""
        # `describe` is the only keyword that JSON cannot hold, and `rows` covers what it returns.
        calls = json.dumps([step.measure, step.training and vars(step.training)], default=lambda describe: None)
        parts: list[Any] = [calls, step.sample, self.rows, self.device]
        if step.model:
            if step.model not in identities:
                return None
            parts.append(identities[step.model])
            if step.training:
                parts.append([weight.requires_grad for weight in self.models[step.model].parameters()])
        return digest_of(parts)

    def _measure(self, step: Step) -> list[Measurement]:
        # Import the functions first: a limit on threads reaches only the libraries that are already loaded.
        measure = _import_call(step.measure)
        fit = _import_call(step.training.fit) if step.training else None
        others = {name: _import_call(build)(self.data) for name, build in step.classifiers.items()}
        # Threads only slow the study's own small arrays, but the caller knows what their models need.
        limited = "threads" in self.settings.model_fields_set or not step.model
        with flushed_denormals(), threadpool_limits(self.settings.threads if limited else None):
            if not (step.training and fit):
                if step.model:
                    others[GIVEN] = self.models[step.model]
                return [measure(Trial(self.data, sample=step.sample, others=others))]
            results = []
            for seed in range(step.training.retrainings):
                network = copy.deepcopy(self.models[step.model]) if step.model else SizedByWeights()
                for state in fit(network, self.data, seed=seed):
                    facts = {"seed": seed} | {key: state[key] for key in state if key not in ("losses", "suffix")}
                    trial = Trial(self.data, network, step.sample, facts, others=others)
                    found = Measurement(pd.DataFrame(index=[0])) if trial.diverged else measure(trial)
                    results.append(replace(found, table=found.table.assign(**facts)))
            return results


def _import_call(call: Call) -> Callable[..., Any]:
    return partial(resolve_name(call["call"]), **call["with"])
