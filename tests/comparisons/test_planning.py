"""What a comparison plans, shares and refuses."""

import dataclasses
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codim.comparisons import plan
from codim.comparisons.plan import KEYS, Setting
from codim.config import Config, load_config
from codim.config.comparison import Activation, Comparison
from codim.errors import UserError
from codim.models.shallow import ACTIVATIONS
from codim.plan.artifact import call
from codim.plan.synthetic import Synthetic
from codim.targets import catalogue_of

PAPER = [1, 10, 100, 500]


def planned(name="own", config=None, **keys):
    declared = plan.declare(load_config({"comparisons": {name: keys}, **(config or {})}), ["fig9"])
    return declared[name].publish(name, "figures")


def paths(figure, stage):
    return {made.path for made in figure.lineage() if made.stage == stage}


def described(figure):
    added = figure.settings["added_columns"]
    return [made.columns | added[name] for name, made in figure.inputs.items()]


@pytest.fixture(scope="module")
def figures():
    return catalogue_of(Config()).figures


@pytest.mark.parametrize(
    ("figure", "keys"),
    [
        ("fig9", {"codim": PAPER}),
        (
            "fig9",
            {"codim": PAPER, "samples": "1000", "noise": 0, "weight_decay": 0, "learning_rate": "1e-1", "norm": 2},
        ),
        ("fig9", {"codim": PAPER, "hidden_layers": [1, 2], "noise": [0, 0.1], "hidden_units": [100, 7]}),
        ("fig15", {"codim": PAPER, "optimizer": "sgd"}),
        ("fig10", {"manifold": "planes", "codim": PAPER, "adversary": ["none", "cleverhans"], "eps": 1}),
        ("fig16", {"manifold": "planes", "codim": PAPER, "adversary": "cleverhans", "optimizer": "sgd"}),
        ("adversaries", {"manifold": "planes", "codim": PAPER, "adversary": ["cleverhans", "sign", "pgd"]}),
    ],
)
def test_the_papers_settings_share_its_networks_and_their_radii(figures, figure, keys):
    own, theirs = planned(**keys), figures[figure]
    assert paths(theirs, "train") <= paths(own, "train")
    exact = {path for path in paths(theirs, "evaluate") if "-exact-" in path}
    assert exact and exact <= paths(own, "evaluate")


@pytest.mark.parametrize("retrainings", [1, 5, 10, 13])
def test_fewer_retrainings_are_the_first_of_the_papers(retrainings):
    asked = {"codim": [1, 100], "retrainings": retrainings}
    figures = catalogue_of(load_config({"comparisons": {"same": asked, "other": asked | {"epochs": 7}}})).figures
    assert paths(figures["same"], "train") < paths(figures["fig9"], "train")
    for name, stage in (("same", "evaluate"), ("other", "evaluate"), ("other", "train")):
        seeds = [seed for made in figures[name].own_jobs if made.stage == stage for seed in made.settings["seeds"]]
        assert sorted(seeds) == sorted(2 * [*range(retrainings)])


def test_the_shipped_comparison_shares_figure_9s_networks(figures):
    assert len(paths(figures["architectures"], "train") & paths(figures["fig9"], "train")) == 4
    assert figures["architectures"].scale == "paper"


VARIED = {
    "manifold": ["spheres", "swiss_rolls"],
    "dimension": [2, 3],
    "codim": [1, 2],
    "samples": [10, 20],
    "noise": [0, 0.1],
    "classes": [2, 3],
    "hidden_layers": [1, 2],
    "hidden_units": [5, 6],
    "activation": ["relu", "gelu"],
    "optimizer": ["adam", "sgd"],
    "learning_rate": [0.1, 0.2],
    "weight_decay": [0, 0.1],
    "epochs": [1, 2],
    "adversary": ["pgd", "sign"],
    "eps": [0.1, 0.2],
    "norm": ["2", "inf"],
}


@pytest.mark.parametrize("key", KEYS)
def test_each_key_changes_the_networks_and_parts_the_curves(key):
    figure = planned(**{"manifold": "spheres", "adversary": "pgd", "retrainings": 2, key: VARIED[key]})
    assert len(paths(figure, "train")) == 2
    assert [each[key] for each in described(figure) if each["optimizer"]] == VARIED[key]
    drawn = figure.settings["draw"]["with"]
    assert drawn["curves"] + drawn["by"] == [key]
    assert key in figure.settings["setting_columns"]


@given(st.sets(st.sampled_from(KEYS), max_size=4), st.booleans())
def test_no_two_settings_fall_into_one_curve(keys, with_gaps):
    values = VARIED | (
        {"hidden_layers": [0, 1], "adversary": ["none", "pgd"], "manifold": ["planes", "spheres"]} if with_gaps else {}
    )
    figure = planned(
        **{"manifold": "spheres", "adversary": "pgd", "retrainings": 1} | {key: values[key] for key in keys}
    )
    drawn = figure.settings["draw"]["with"]
    places = [
        tuple(each.get(key) for key in ("optimizer", *drawn["curves"], *drawn["by"])) for each in described(figure)
    ]
    assert len(set(places)) == len(places)


def test_a_trainer_gets_the_parts_that_it_names_and_may_ignore_none():
    synthetic = Synthetic(Config(retrainings=1))
    data, trainer = synthetic.circles(1), call("codim.papers.geometry.mnist.own_weights:adopt")
    assert synthetic.networks(data, "adam", trainer=trainer)[0].settings["fit"]["with"] == {}
    for asked, part in (({"adversary": "pgd"}, "adversary"), ({"epochs": 3}, "recipe")):
        with pytest.raises(UserError, match=f"adopt has no parameter {part}"):
            synthetic.networks(data, "adam", trainer=trainer, **asked)


def test_the_keys_and_activations_are_complete():
    assert set(Comparison.model_fields) - set(KEYS) == {"budgets", "retrainings", "test_points"}
    assert {field.name for field in dataclasses.fields(Setting)} - set(KEYS) == {"reach"}
    assert set(get_args(Activation)) == set(ACTIVATIONS)


def test_a_solver_is_used_where_one_applies_and_meaningless_keys_add_no_run():
    figure = planned(hidden_layers=[0, 1, 2], activation=["relu", "tanh"], retrainings=1)
    solved = {
        (each["hidden_layers"], each["activation"]): "exact" in made.label
        for made, each in zip(figure.inputs.values(), described(figure), strict=True)
        if each["optimizer"]
    }
    assert solved == {(0, None): True, (1, "relu"): True, (1, "tanh"): False, (2, "relu"): False, (2, "tanh"): False}
    assert len(paths(planned(adversary=["none", "pgd"], eps=[0.5, 1], retrainings=1), "train")) == 3
    assert len(paths(planned(norm=[2, "inf"], retrainings=1), "train")) == 1


@pytest.mark.parametrize(("keys", "eps"), [({"eps": 4}, 4), ({"norm": float("inf")}, 0.5**0.5)])
def test_the_training_adversary_reaches_its_budget_which_is_the_reach_by_default(keys, eps):
    trained = planned(adversary="pgd", **keys).inputs["table0"].inputs["networks"]
    adversary = trained.settings["fit"]["with"]["adversary"]["with"]
    assert adversary["eps"] == pytest.approx(eps)
    assert adversary["steps"] * adversary["step_size"] == pytest.approx(1.5 * eps)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"manifold": "torus", "dimension": 3}, "tori have dimension 2, not 3"),
        ({"dimension": [1, 2]}, "circles have dimension 1, not 2"),
        ({"manifold": "moons"}, "one of circles, spheres"),
        ({"manifold": "planes", "dimension": 9}, r"a grid of 30\^9 points.*set samples"),
        ({"samples": 10**6, "codim": 10**4}, "over 2 GB"),
        ({"hidden_units": 10**5, "hidden_layers": 2}, "weights"),
        ({"eps": 0.5}, "eps has no effect without a training adversary"),
        ({"hidden_layers": 0, "activation": "tanh"}, "activation has no effect"),
        ({"codim": list(range(1, 30)), "epochs": list(range(1, 30))}, "841 combinations"),
        ({"codim": 0}, "codim"),
        ({"codim": []}, "codim"),
        ({"classes": 1}, "classes"),
        ({"noise": True}, "no switch"),
        ({"noise": -1}, "noise"),
        ({"norm": 1}, "norm"),
        ({"budgets": [0]}, "above 0"),
        ({"retrainings": [2, 3]}, "cannot be varied"),
        ({"hidden_layer": 2}, "did you mean hidden_layers"),
        ({"width": 2}, "the keys are manifold"),
        ({"manifold": "no_such_module:f", "dimension": 1}, "must be module:function"),
        ({"manifold": "colorsys:f"}, "give the dimension"),
        ({"manifold": "project:Project", "dimension": 1, "samples": 5}, "no parameter samples"),
        ({"name": "Fig9"}, "a figure named fig9 already"),
        ({"name": "../up"}, "a name becomes a file's"),
    ],
)
def test_what_is_impossible_stops_at_planning(keys, message):
    with pytest.raises(UserError, match=f"config key comparisons.*{message}"):
        planned(**keys)


@pytest.mark.parametrize("name", ["claims", "report", "architectures"])
def test_no_comparison_replaces_a_file_of_ours(name):
    with pytest.raises(UserError, match="choose another name"):
        catalogue_of(Config(comparisons={name: {}}))


def test_jobs_are_sized_by_the_declared_layers(figures):
    trained = [made for figure in figures.values() for made in figure.lineage() if made.stage == "train"]
    shallow = {(made.settings["architecture"]["call"].partition(":")[2], made.cost.shallow) for made in trained}
    assert {("shallow_network", True), ("dense_network", False)} <= shallow
    assert ("dense_network", True) not in shallow


def test_the_exact_radii_of_wide_networks_cost_tens_of_milliseconds():
    figure = planned(codim=500, hidden_units=400, retrainings=1, test_points=1000)
    (radii,) = (made for made in figure.inputs.values() if "networks" in made.inputs)
    assert 37 / 2 < radii.cost.seconds < 37 * 2
