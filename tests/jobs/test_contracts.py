"""A function that breaks its contract fails in its own stage, by name. One that keeps it reaches the table."""

import copy
import json
import runpy
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from project import ROOT
from torch import nn

import codim
from codim.analysis.measurement import Measurement
from codim.cache import store
from codim.datasets.dataset import Dataset
from codim.errors import UserError
from codim.jobs.drawing import plot_of
from codim.jobs.job import Job
from codim.jobs.trial import trials

X, Y = np.random.default_rng(0).random((8, 3), np.float32), np.arange(8) % 3
DATA = Dataset(X, Y, X, Y, (0.0, 1.0))
SOUND = {
    "make": lambda: DATA,
    "architecture": lambda: nn.Linear(3, 3),
    "fit": lambda model, dataset, seed: None,
    "attack": lambda trial, budgets: {"points": np.stack([trial.x] * len(budgets))},
    "measure": lambda trial: pd.DataFrame({"value": [1]}),
    "draw": None,
}
STAGES = {"make": "dataset", "architecture": "train", "fit": "train", "attack": "attack", "measure": "evaluate"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the stages up to `last`, with `functions` in place of the sound ones, and gives the last job."""

    def run(last, **functions):
        monkeypatch.setattr(Job, "function", lambda _, key: (SOUND | functions)[key])
        settings = {key: {"call": f"mine:{key}", "with": {}} for key in SOUND}
        settings |= {"seeds": [0, 1], "classifiers": {}, "reads": {}, "budgets": [0, 0.1], "columns": {"norm": "2"}}
        inputs = {}
        for stage, name in (("dataset", "dataset"), ("train", "networks"), ("attack", "examples"), ("evaluate", "")):
            hints = {"device": "cpu", "test_shape": (8, 3)}
            job = Job(tmp_path / f"{stage}.h5", dict(inputs), json.loads(json.dumps(settings)), hints)
            runpy.run_path(ROOT / f"workflow/scripts/{stage}.py")["main"](job)
            inputs[name] = job.output
            if stage == last:
                return job

    yield run
    torch.set_flush_denormal(False)


def adds_a_layer(model, dataset, seed):
    model.extra = nn.Linear(1, 1)


def yields_nothing(model, dataset, seed):
    yield from ()


def moved(by):
    return lambda trial, budgets: {"points": np.stack([by(trial.x, eps) for eps in budgets])}


@pytest.mark.parametrize(
    ("key", "function", "message"),
    [
        ("make", lambda: (X, Y), "return a codim.datasets.dataset.Dataset"),
        ("make", lambda: replace(DATA, y_test=Y[:3]), r"y_test as \(n,\)"),
        ("make", lambda: replace(DATA, y_train=2 * Y - 1), "labels 0, 1, 2"),
        ("make", lambda: replace(DATA, y_train=Y.astype(str)), "y_train as an array of numbers"),
        ("make", lambda: replace(DATA, x_train=X * np.nan), "finite values"),
        ("make", lambda: replace(DATA, x_train=X[:, :2]), "one shape"),
        ("make", lambda: Dataset(X[:, :2], Y, X[:, :2], Y), "the 3 features declared"),
        ("architecture", lambda: nn.Linear, "return a torch.nn.Module"),
        ("architecture", lambda: nn.Linear(4, 3), r"map points of the shape \(2, 3\)"),
        ("architecture", lambda: nn.Linear(3, 2), "each of 3 classes .it gave scores for 2"),
        ("architecture", lambda inputs: nn.Linear(inputs, 3), "missing a required argument: 'inputs'"),
        ("fit", lambda model, dataset, seed: np.ones(5), r"dict of facts.*ndarray of shape \(5,\)"),
        ("fit", lambda model, dataset, seed: [0.5, 0.1], "dict of facts.*type list"),
        ("fit", lambda model, dataset, seed: copy.deepcopy(model), "train the model in place"),
        ("fit", lambda model, dataset: {}, "take the arguments .Linear, Dataset, seed"),
        ("fit", lambda model, dataset, seed: {"history": {"loss": 1}}, "the fact history"),
        ("fit", lambda model, dataset, seed: {"losses": [[1], [1, 2]]}, "the fact losses"),
        ("fit", lambda model, dataset, seed: {"status": "fine"}, "as status"),
        ("fit", lambda model, dataset, seed: {"weights": [1]}, "other than weights"),
        ("fit", lambda model, dataset, seed: [{}, {}], "its own suffix"),
        ("fit", lambda model, dataset, seed: {"norm": 3.2}, "another name than norm"),
        ("fit", adds_a_layer, "leave the layers as mine:architecture builds them"),
        ("fit", yields_nothing, "dict of facts"),
        ("attack", lambda trial, budgets: trial.x, 'holds "points"'),
        ("attack", lambda trial, budgets: {"points": trial.x}, r"points of the shape \(2, 8, 3\)"),
        ("attack", moved(lambda x, eps: (x + eps).clip(0, 1)), "within the budget 0.1 in the norm 2"),
        ("attack", moved(lambda x, eps: x + eps * np.eye(3)[np.argmax(x, 1)]), "bounds"),
        ("attack", moved(lambda x, eps: x * np.nan), "finite points"),
        ("measure", lambda trial: pd.DataFrame({"seed": [0, 1]}), "another name than seed"),
        ("measure", lambda trial: pd.DataFrame({"norm": [0.7]}), "another name than norm"),
        ("measure", lambda trial: 0.5, "return a pandas.DataFrame or a Measurement"),
        ("measure", lambda trial: Measurement({"value": [1]}), "DataFrame as its table"),
        ("measure", lambda trial: pd.DataFrame([[1]]), "name with text"),
        ("measure", lambda trial: pd.DataFrame({"margins": [np.ones(3)]}), "numbers or text in column margins"),
        ("measure", lambda trial: Measurement(pd.DataFrame(), {"each": [None]}), "each as an array of numbers"),
    ],
)
def test_a_broken_contract_fails_in_its_own_stage(run, tmp_path, key, function, message):
    with pytest.raises(UserError, match=f"mine:{key} must.*{message}"):
        run(STAGES[key], **{key: function})
    assert not (tmp_path / f"{STAGES[key]}.h5").exists()


def test_a_plot_must_return_its_figure(run):
    with pytest.raises(UserError, match=r"the plot mine:draw must return a matplotlib.*it gave None"):
        plot_of(run("dataset", draw=lambda table: None))(pd.DataFrame())


def test_an_error_inside_a_function_ends_with_its_name(run):
    def fit(model, dataset, seed):
        yield {"loss": 1 / 0}

    with pytest.raises(ZeroDivisionError) as raised:
        run("train", fit=fit)
    assert raised.value.__notes__ == ["It was raised in the training method mine:fit."]


@pytest.mark.parametrize("form", [np.array, torch.tensor, tuple, list, lambda each: [*torch.tensor(each)]])
def test_losses_in_any_form_are_stored_and_numbers_become_columns(run, tmp_path, form):
    def fit(model, dataset, seed):
        return {"losses": form([0.5, 0.25]), "last": model(torch.zeros(3)).sum() * 0 + 2, "note": "text"}

    table = store.read_table(run("evaluate", fit=fit).output)
    assert table[["seed", "last", "note", "value"]].to_numpy().tolist() == [[0, 2, "text", 1], [1, 2, "text", 1]]
    assert set(table["status"]) == {"collapsed"}
    with h5py.File(tmp_path / "train.h5") as file:
        assert file["seed1/losses"][...].tolist() == [0.5, 0.25]


def test_weights_that_are_not_finite_count_as_diverged_whatever_the_trainer_says(run):
    def fit(model, dataset, seed):
        nn.init.constant_(model.weight, np.nan)
        return {"status": "ok"}

    assert set(store.read_table(run("evaluate", fit=fit).output)["status"]) == {"diverged"}


def test_finite_weights_whose_scores_overflow_count_as_diverged(run):
    def fit(model, dataset, seed):
        for parameter in model.parameters():
            nn.init.constant_(parameter, 1e30)

    job = run("evaluate", architecture=lambda: codim.dense_network(3, 2, classes=3), fit=fit)
    assert set(store.read_table(job.output)["status"]) == {"diverged"}


def test_bfloat16_weights_come_back_exactly_and_a_trainers_draws_follow_its_seed(run):
    kept = []

    def fit(model, dataset, seed):
        kept.append(nn.init.normal_(model.weight).detach().clone())

    for _ in range(2):
        job = run("evaluate", architecture=lambda: nn.Linear(3, 3).bfloat16(), fit=fit)
    loaded = [trial.model.weight for trial in trials(job)]
    assert loaded[0].dtype == torch.bfloat16 and not loaded[0].equal(loaded[1])
    assert all(first.equal(second) for first, second in zip(kept, 2 * loaded, strict=True))


def test_a_measure_may_repeat_a_setting(run):
    job = run("evaluate", measure=lambda trial: pd.DataFrame({"seed": [trial.seed], "norm": "2"}))
    assert store.read_table(job.output)["seed"].tolist() == [0, 1]


def test_a_job_takes_only_its_own_seeds_from_a_batch(run):
    job = run("evaluate")
    assert [trial.seed for trial in trials(replace(job, settings=job.settings | {"seeds": [0]}))] == [0]


def test_annotations_may_name_what_only_a_type_checker_imports(run):
    def fit(model: Unimported, dataset, seed, checkpoint: Unimported) -> Unimported:  # noqa: F821
        nn.init.zeros_(model.weight)

    assert not any(trial.model.weight.any() for trial in trials(run("evaluate", fit=fit)))
