from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from codim.analysis.intervals import mean_interval, share_interval
from codim.datasets.dataset import Dataset
from codim.datasets.synthetic import spheres
from codim.jobs.trial import Trial, nearest_neighbor
from codim.models.shallow import shallow_network
from codim.papers.geometry.mnist.measures import accuracy_by_queries
from codim.papers.geometry.synthetic.measures import cross_sections
from codim.papers.geometry.synthetic.plots import section_grid
from codim.plots.accuracy import accuracy_panels
from codim.plots.labels import unhealthy_runs
from codim.plots.page import figure_files


def test_intervals_against_scipy():
    values = np.random.default_rng(0).random(7)
    assert mean_interval(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    for count in (0, 3, 20):
        assert share_interval(count, 20)[1:] == pytest.approx(stats.binomtest(count, 20).proportion_ci())


def test_failed_runs_are_shown_and_never_averaged_in(tmp_path):
    runs = [(0, "ok", 0.9), (1, "ok", 0.7), (2, "collapsed", 0.5)]
    shared = {"codim": 5, "classifier": "network", "kind": "attack", "norm": "2", "n_points": 10, "n_stalled": 2}
    rows = [{**shared, "seed": s, "status": t, "accuracy": a, "epsilon": e} for s, t, a in runs for e in (0, 1)]
    table, drawn = pd.DataFrame([*rows, {"codim": 5, "seed": 3, "status": "diverged"}]), []

    def draw(table):
        drawn.append(accuracy_panels(table))
        return drawn[0]

    files = figure_files(table, draw, tmp_path / "figure.pdf", ["$not math"], "abc")
    assert sorted(line.get_ydata().tolist()[0] for line in drawn[0].axes[0].lines) == pytest.approx([0.5, 0.8])
    note = drawn[0].texts[0].get_text()
    assert "collapsed, left out of the means: 1 of 4" in note
    assert "diverged, left out of the means: 1 of 4" in note
    assert "no gradient at up to 20%" in note
    assert len(pd.read_csv(BytesIO(files[tmp_path / "figure.csv"]))) == len(table)


def test_nearest_neighbours_sections_are_the_disc_of_radius_two():
    window = {"half_side": 5.0, "pixels": 50}
    trial = Trial(data := spheres(1, 2, 500), others={"nearest_neighbor": nearest_neighbor(data)})
    table = cross_sections(trial, classifier="nearest_neighbor", heights=[0, 5], **window).table
    figure = section_grid(table.assign(status="ok", seed=np.nan, optimizer=np.nan, epochs=np.nan), **window)
    centres = np.linspace(-4.9, 4.9, 50)
    for ax in figure.axes[:2]:
        assert np.mean(ax.images[0].get_array() != (np.hypot(centres, centres[:, None]) < 2)) < 0.002


def test_accuracy_by_queries():
    model, x, y = shallow_network(1, 1), np.zeros((4, 1), np.float32), np.array([0, 1, 1, 0])
    model[2].weight.data[:], model[2].bias.data[:] = 0, model[2].bias.new_tensor([1, 0])
    examples = {"epsilon": [1], "points": x[None], "stalled": [[False] * 4], "queries": np.array([[9, 2, 5, 9]])}
    table = accuracy_by_queries(Trial(Dataset(x, y, x, y), model), examples).table
    assert table[["query_limit", "accuracy", "mean_queries"]].values.tolist() == [
        [1, 1, 1],
        [2, 0.75, 2],
        [5, 0.5, 4.25],
        [9, 0.5, 6.25],
    ]


def test_failed_runs_are_counted_by_the_settings_that_tell_the_networks_apart():
    runs = {"seed": [0, 1, 0, 1, None], "status": ["collapsed", "ok", "ok", "ok", "ok"]}
    table = pd.DataFrame(runs | {"optimizer": [*["adam"] * 4, ""], "sigma": [0.1, 0.1, None, None, None]})
    table.attrs["settings"] = ["sigma"]
    assert unhealthy_runs(table, "collapsed") == "1 of 2 (sigma 0.1)"


def test_failed_runs_against_adversaries_of_two_norms_are_counted_apart():
    runs = {"seed": [0, 1, 0, 1], "status": ["collapsed", "ok", "ok", "collapsed"], "norm": ["2", "2", "inf", "inf"]}
    table = pd.DataFrame(runs | {"eps": 0.5})
    table.attrs["settings"] = ["eps", "norm"]
    assert unhealthy_runs(table, "collapsed") == "1 of 2 (L2); 1 of 2 (L∞)"
