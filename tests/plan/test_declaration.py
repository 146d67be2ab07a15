"""A figure's table, legend and footnote say which settings its runs had."""

import pandas as pd
import pytest

from codim.config import Config, refuse_repeated_keys
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import call
from codim.plan.synthetic import Synthetic
from codim.plots.accuracy import accuracy_panels
from codim.targets import catalogue_of

DRAW = call("codim.plots.accuracy:accuracy_panels")


def figure_of(*variations, config=None):
    study = Synthetic(config or Config())
    trained = [batch for options in variations for batch in study.networks(study.circles(1), "adam", **options)]
    return study.declaration("", DRAW, study.accuracy(trained), "Method.").publish("own", "figures")


@pytest.mark.parametrize(
    ("other", "column", "values"),
    [
        ({"weight_decay": 0.01}, "weight_decay", [0.0, 0.01]),
        ({"schedule": "linear"}, "schedule", ["constant", "linear"]),
        ({"epochs": 5}, "epochs", [250, 5]),
        ({"architecture": call("codim:shallow_network", inputs=2, hidden_units=7)}, "hidden_units", [100, 7]),
    ],
)
def test_what_differs_becomes_a_column(other, column, values):
    settings = figure_of({}, other).settings
    assert list(settings["added_columns"].values()) == [{column: value} for value in values for _ in range(2)]
    assert column in settings["setting_columns"]


def test_batches_of_one_run_and_repeats_of_it_add_nothing():
    figure = figure_of({}, {})
    assert (figure.settings["added_columns"], len(figure.inputs)) == ({}, 2)
    figures = catalogue_of(Config()).figures
    assert [name for name, made in figures.items() if made.settings["added_columns"]] == ["architectures"]


@pytest.mark.parametrize(
    ("column", "values", "labels"),
    [
        ("weight_decay", [0.0, 0.01], ["Codimension 1, weight decay 0", "Codimension 1, weight decay 0.01"]),
        ("optimizer", ["adam", "sgd"], ["Codimension 1, Adam", "Codimension 1, SGD"]),
        ("variant", ["", "rotated"], ["Codimension 1", "Codimension 1, rotated embedding"]),
    ],
)
def test_other_settings_get_a_curve_and_a_legend_entry_of_their_own(column, values, labels):
    shared = {"codim": 1, "classifier": "network", "kind": "attack", "norm": "2", "n_points": 9, "status": "ok"}
    runs = [{column: value, "accuracy": accuracy} for value, accuracy in zip(values, (0.9, 0.3), strict=True)]
    table = pd.DataFrame([shared | run | {"seed": s, "epsilon": e} for run in runs for s in (0, 1) for e in (0, 1)])
    table.attrs["settings"] = ["weight_decay"]
    curves = accuracy_panels(table).axes[0].lines
    assert [(line.get_label(), line.get_ydata()[0]) for line in curves] == list(zip(labels, (0.9, 0.3), strict=True))
    with pytest.raises(ValueError, match="must not be averaged"):
        accuracy_panels(table.drop(columns=column))


def test_the_footnote_names_every_setting_that_differs():
    config = Config(retrainings=4, training={"hidden_units": 300}, evaluation={"steps": 40}, tradeoff={"epochs": 99})
    figures = catalogue_of(config).figures
    note = figures["fig10"].settings["notes"][-1]
    assert note.endswith(": retrainings 4 (20); training.hidden_units 300 (100); evaluation.steps 40 (30).")
    assert figures["fig2"].settings["notes"][-1].endswith("tradeoff.epochs 99 (30).")
    assert not any(
        "Settings that differ" in note
        for made in catalogue_of(Config()).figures.values()
        for note in made.settings["notes"]
    )


def test_the_training_adversary_leaves_the_figures_of_natural_networks_alone():
    usual, other = (catalogue_of(Config(training=keys)).figures for keys in ({}, {"steps": 7, "adversary": "pgd"}))
    for name in ("fig9", "fig12", "fig15", "architectures"):
        assert (other[name].digest, other[name].scale) == (usual[name].digest, "paper")
    for name in ("fig10", "certified"):
        assert other[name].scale == "smoke" and "training.steps 7 (30)" in other[name].settings["notes"][-1]


def test_keywords_of_networks_reach_the_recipe_and_the_footnote():
    figure = figure_of({"schedule": "linear", "retrainings": 3})
    assert figure.inputs["table0"].inputs["networks"].settings["fit"]["with"]["recipe"]["with"]["schedule"] == "linear"
    assert figure.settings["notes"] == [
        "Method. Means of 3 retrainings, with 95% intervals over them and the test points.",
        "Settings that differ from the paper's (in brackets): schedule linear (constant); retrainings 3 (20).",
    ]


@pytest.mark.parametrize(
    ("change", "scale"),
    [
        ({"retrainings": 40}, "paper"),
        ({"codimensions": [1, 5, 10, 100, 500]}, "paper"),
        ({"codimensions": [1, 2]}, "smoke"),
    ],
)
def test_only_additions_to_the_papers_settings_are_judged(change, scale):
    assert catalogue_of(Config(**change)).figures["fig10"].scale == scale


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        ("codim.plots.acuracy:accuracy_panels", {}, "must be module:function"),
        ("codim.plots.accuracy.accuracy_panels", {}, "must be module:function"),
        ("codim.plots.accuracy:accuracy_panel", {}, "has no accuracy_panel: did you mean accuracy_panels"),
        ("codim.plots.accuracy:accuracy_panels", {"colums": 2}, "no keyword colums: did you mean columns"),
        ("codim:Recipe", {"weigth_decay": 1}, "did you mean weight_decay"),
        ("codim:NearestNeighbor", {"k": 1}, "no keyword k"),
    ],
)
def test_a_mistyped_call_fails_at_planning(function, keywords, message):
    with pytest.raises(UserError, match=message):
        call(function, **keywords)


def test_a_mistyped_recipe_fails_at_planning():
    with pytest.raises(UserError, match="did you mean epochs"):
        figure_of({"epocs": 3})


def test_an_evaluation_of_an_evaluation_follows_it():
    study = Synthetic(Config())
    digests = set()
    for attack in ("bim", "fgsm"):
        (first, _) = study.accuracy(study.networks(study.circles(1), "adam"), attack)
        digests.add(stages.evaluation(first.inputs["networks"], "again", DRAW, {"earlier": first}).digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {epochs: 3}\nrun: a\ntraining: {eps: 1}", "training twice, on lines 1 and 3"),
        ("mnist:\n  robust:\n    eps: 1\n    'eps': 2", "eps twice, on lines 3 and 4"),
        ('{\n\t"run": "a",\n\t"run": "b"}', "run twice"),
        ("a: &shared {x: 1}\nb: {<<: *shared, x: 2}", None),
        ("", None),
    ],
)
def test_a_repeated_key_is_refused(text, message, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    if message is None:
        assert refuse_repeated_keys(tmp_path / "config.yaml") is None
        return
    with pytest.raises(UserError, match=message):
        refuse_repeated_keys(tmp_path / "config.yaml")


def test_transfer_runs_other_attack_paths_and_other_samples_are_told_apart():
    study = Synthetic(Config(retrainings=2))
    (plain,), (decayed,) = (study.networks(study.circles(1), "adam", **more) for more in ({}, {"weight_decay": 0.1}))

    def settings(*evaluations):
        return study.declaration("", DRAW, evaluations, "").publish("own", "figures").settings

    found = study.attacked(plain, steps=3)
    transferred = settings(stages.accuracy(found), stages.accuracy(found, decayed))
    assert [list(added.values()) for added in transferred["added_columns"].values()] == [[0, None], [0.1, 0]]
    assert "reach only ε = 0.15" in transferred["notes"][1] and "steps 3 (30)" in transferred["notes"][2]
    makes = [call("codim.datasets.synthetic:spheres", dimension=1, codim=1, samples=9, seed=seed) for seed in (0, 1)]
    trained = [study.networks(stages.dataset("d", make, (18, 2), codim=1), "adam")[0] for make in makes]
    assert settings(*study.accuracy(trained))["added_columns"]["table1"] == {"setting.make.seed": 1}


def test_a_figure_with_its_own_codimension_does_not_name_the_configs():
    figures = catalogue_of(Config(codimensions=[1, 100])).figures
    named = {name: "codimensions" in " ".join(figures[name].settings["notes"]) for name in ("fig9", "fig22")}
    assert named == {"fig9": True, "fig22": False}
