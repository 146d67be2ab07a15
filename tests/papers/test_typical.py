"""Figures 18 and 19 draw the same, typical retraining, and their words agree with what they draw."""

import pandas as pd
import pytest
from matplotlib.quiver import Quiver

from codim.papers.geometry.synthetic.plots import attack_arrows, typical_field, typical_seed


def paths(progress, collapsed=()):
    return pd.DataFrame(
        {"seed": seed, "status": "collapsed" if seed in collapsed else "ok", "backend": backend, "attack": attack}
        | {"epsilon": 1, "label": 0, "predicted": 0, "x1": 0, "x2": 0, "end1": 0, "end2": moved, "progress": moved}
        for seed, moved in enumerate(progress)
        for backend in ("cleverhans", "codim")
        for attack in ("pgd", "fgsm", "bim")
    )


def test_the_typical_retraining_is_the_healthy_ones_median():
    assert typical_seed(paths([1, 0.1, 0.9, 0.95, 0.7])) == 2  # the mean is nearest to the last
    assert typical_seed(paths([1, 0.1, 0.9, 0.95, 0.7], collapsed=[1, 4])) == 3
    assert typical_seed(paths([1, 0.1, 0.9], collapsed=range(3))) == 2


def test_the_field_is_the_same_retrainings():
    fields = pd.DataFrame({"seed": range(3), "status": "ok", "log10_length": [-3, -4, -5]})
    assert typical_field(pd.concat([fields, paths([1, 0.75, 0.5])]))["log10_length"].tolist() == [-4]
    diverged = pd.DataFrame({"seed": [0], "status": "diverged"})
    assert typical_field(diverged).equals(diverged)


def test_titles_agree_with_the_arrows():
    figure = attack_arrows(paths([1, 0.2, 0.9]))
    for ax in figure.axes:
        (arrows,) = (each for each in ax.collections if isinstance(each, Quiver))
        assert float(ax.get_title().split()[-1]) == pytest.approx(arrows.V.mean()) == 0.9
        assert ax.texts[0].get_text() == "Mean of 3: 0.70\nRange: 0.20 to 1.00"
    assert "retraining 2," in figure.texts[0].get_text()
