"""Each claim is judged on tables that bear it out, and on tables that contradict it."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from codim.analysis.intervals import mean_interval
from codim.papers import verdicts
from codim.papers.claim import ANSWERS, VERDICTS, verdict_of
from codim.papers.quantities import difference
from codim.papers.verdicts import judge_claims

CLAIMS = [claim for claim in verdicts.CLAIMS if not claim.id.startswith("spheres")]
RANK = {1: 0, 10: 1, 100: 2, 500: 3}
SYNTHETIC = {"codim": list(RANK), "epsilon": [0.8, 0.9, 0.95], "seed": range(12)}
IMAGES = {"dataset": "mnist", "epsilon": [0.1, 0.2, 0.3, 0.4, 0.5], "seed": range(3)}


def rows(value, column="accuracy", **columns):
    """Every combination of the columns' values, with `value(row)` in `column`."""
    choices = [[each] if isinstance(each, str | int | float) else each for each in columns.values()]
    table = pd.DataFrame(itertools.product(*choices), columns=list(columns))
    return table.assign(
        status="ok", n_points=100_000, n_stalled=0, **{column: [value(row) for row in table.itertuples()]}
    )


def world(true):
    """Tables in which every claim is true, or every claim false."""

    def pick(if_true, if_false):
        return if_true if true else if_false

    def falling(spread):
        return lambda row: pick(0.9 - 0.1 * RANK[row.codim], 0.995 + 0.001 * RANK[row.codim]) + spread * row.seed

    def curves(spread, **columns):
        shared = {**SYNTHETIC, "attack": ["fgsm", "bim"], "optimizer": "adam", **columns}
        attacked = rows(falling(spread), classifier="network", kind="attack", **shared)
        network = pd.concat([attacked, attacked.query("attack == 'bim'").assign(attack="", kind="exact")])
        return pd.concat(
            [network, rows(lambda _: pick(1, 0.3), classifier="nearest_neighbor", kind="transfer", **shared)]
        )

    def exact(**columns):
        return rows(
            lambda _: pick(1, 0.3), classifier="nearest_neighbor", kind="exact", **{**SYNTHETIC, "seed": 0}, **columns
        )

    def by_cover(row):
        gain = pick(0.2 - 0.04 * RANK[row.codim], -0.2 + 0.04 * RANK[row.codim]) * (row.cover < 1)
        return 0.6 + gain if row.classifier == "network" else pick(1, 0.1)

    def shares(row):
        near = pick({1: 0.88, 10: 0.97, 100: 0.96, 500: 0.93}[row.codim], 0.1)
        return near if row.angle_high == 10 else pick(1 - near, 0)

    def on_images(row):
        if row.attack == "neighbor":
            return pick(0.95, 0.5) if row.classifier == "network" else pick(0.5, 0.95)
        if row.classifier == "nearest_neighbor":
            return pick(0.78 if row.epsilon == 0.5 else 0.9, 0.1)
        last = {"bim": 0, "fgsm": 0.39}[row.attack]
        return pick(0.1 if row.model == "natural" else last if row.epsilon > 0.3 else 0.9, 0.9)

    def radius(row):
        return pick(2 / np.sqrt(row.ambient_dimension), 3)

    images = rows(
        on_images,
        attack=["bim", "fgsm", "neighbor"],
        model=["natural", "robust"],
        classifier=["network", "nearest_neighbor"],
        **IMAGES,
    ).query("attack != 'neighbor' or model == 'robust'")
    images["kind"] = np.where(images["classifier"] == "network", "attack", "transfer")
    histogram = {"codim": list(RANK), "angle_high": [10, 20]}
    fig12 = rows(shares, "share", seed=range(3), **histogram)
    fig2 = rows(
        radius,
        "median_radius",
        classifier="network",
        points=["poles", "random"],
        ambient_dimension=[2, 50],
        seed=range(3),
    )
    fig19 = rows(
        lambda row: pick(0.5 if row.attack == "pgd" else 1, 0.5),
        "progress",
        backend=["codim", "cleverhans"],
        attack=["pgd", "fgsm", "bim"],
        x1=range(4),
        seed=range(3),
    )
    certified = rows(lambda _: pick(0.99, 0.2), adversary="sign", classifier="network", kind="exact", **SYNTHETIC)
    adam, sgd = curves(pick(1e-4, 1e-5)), curves(pick(1e-5, 1e-4))
    return {
        **{"fig9": adam, "fig10": adam, "fig15": sgd, "fig16": sgd, "fig12": fig12, "fig13": images, "fig17": images},
        "fig2": fig2.assign(
            **dict.fromkeys(["least_radius", "median_sample_low", "median_sample_high"], fig2["median_radius"])
        ),
        "fig11": rows(
            by_cover, cover=[0.25, 1.0], classifier=["network", "nearest_neighbor"], kind="exact", **SYNTHETIC
        ),
        "fig14": rows(lambda _: pick(45, 5), "n_still_sure", n_fooled=50, model="robust", seed=range(3)),
        "fig19": fig19.assign(log10_length=pick(-9, 0)),
        "fig22": rows(
            lambda row: 1 + pick(row.z, 0),
            "x_high",
            x_low=0,
            z=[0, 5],
            classifier="network",
            optimizer="sgd",
            epochs=25,
            seed=range(3),
        ),
        "adversaries": pd.concat([curves(0, adversary="pgd").eval(f"accuracy = accuracy - {pick(0, 0.5)}"), certified]),
        "architectures": curves(0, hidden_layers=[1, 2], hidden_units=100, activation="relu").query(
            "classifier == 'network' and kind == 'exact'"
        ),
        "certified": exact(dataset=["circles", "planes"]),
        "certified_mnist": pd.concat(
            [
                images,
                rows(
                    lambda _: pick(0.9, 0.01), kind="exact", classifier="nearest_neighbor", **IMAGES | {"seed": np.nan}
                ),
            ]
        ),
        "controls": pd.concat(
            [
                curves(0, variant="zeroed", optimizer=["adam", "sgd"]),
                exact(variant="staggered"),
                fig12,
                rows(lambda _: 0.5, "share", variant="random_directions", **histogram),
            ]
        ),
        "projection_attack": rows(
            lambda row: 0.9 if row.attack == "pgd" else pick(0.906, 0.99),
            attack=["projection", "pgd"],
            norm="inf",
            model="robust",
            seed=range(3),
            epsilon=0.3,
        ),
    }


WORLDS = {true: world(true) for true in (True, False)}


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.id)
def test_the_verdict_follows_the_data(claim):
    def verdict(tables, scale="paper"):
        row = claim.judge(tables, scale)
        assert ("verdict" in row) != (claim.aspect == "check")
        return row.get("verdict") or VERDICTS[ANSWERS.index(row["answer"])]

    assert (verdict(WORLDS[True]), verdict(WORLDS[False])) == ("reproduced", "not reproduced")
    assert verdict(WORLDS[True], "smoke") == verdict(WORLDS[False], "smoke") == "untested"
    collapsed = {name: table.assign(status="collapsed") for name, table in WORLDS[True].items()}
    assert verdict(collapsed) == ("untested" if claim.enough else "inconclusive")
    diverged = dict.fromkeys(WORLDS[True], pd.DataFrame({"seed": [0], "status": "diverged"}))
    assert verdict(diverged) == "inconclusive"


def test_the_least_scale_counts_and_missing_figures_drop_their_claims():
    tables = {name: WORLDS[True][name] for name in ("fig9", "fig15")}
    judged = judge_claims(tables, scales={"fig9": "smoke", "fig15": "paper"}).set_index("id")
    assert judged["verdict"].to_dict() == {
        **dict.fromkeys(["circles-fgsm", "circles-bim", "circles-nn-transfer", "sgd-spread-circles"], "untested"),
        "circles-adam-exact": "untested",
        **dict.fromkeys(["circles-sgd", "circles-sgd-exact"], "reproduced"),
    }


def test_mixed_parts():
    assert verdict_of({"holds", "fails"}) == verdict_of({"holds", "fails", "open"}) == "partly"
    assert verdict_of({"holds", "open"}) == verdict_of({"open"}) == "inconclusive"
    assert verdict_of({"open", "fails"}) == "not reproduced"


def test_a_difference_is_close_to_welchs_interval_and_no_narrower():
    first, second = np.random.default_rng(0).normal([[1], [0]], [[1], [3]], (2, 20))
    ours = difference(mean_interval(first), mean_interval(second))
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert ours[1:] == pytest.approx(welch, abs=0.03)
    assert ours.low <= welch.low


@pytest.mark.parametrize("true", [True, False])
@pytest.mark.parametrize("networks", [1, 2])
def test_under_three_mnist_networks_say_nothing_past_their_training_budget(true, networks):
    tables = {name: WORLDS[true][name].query(f"seed < {networks}") for name in ("fig13", "fig17")}
    judged = judge_claims(tables, scales=dict.fromkeys(tables, "paper")).set_index("id")["verdict"]
    past = {f"mnist-{attack}-{subject}" for attack in ("bim", "fgsm") for subject in ("nn", "network", "beyond")}
    assert set(judged.index[judged == "untested"]) == past


def test_our_own_checks_are_no_verdict_on_the_papers():
    scales = dict.fromkeys(WORLDS[False], "paper")
    claims, checks = (judge_claims(WORLDS[False], scales=scales, own=own) for own in (False, True))
    assert "planes-nn-staggered" in set(checks["id"]) - set(claims["id"])
    assert set(checks["answer"]) == {"no"} and "verdict" not in checks


def test_a_loss_at_high_codimension_is_no_gain_at_low():
    def accuracy(row):
        return 0.8 + {1: 0.003, 10: 0.003, 100: 0, 500: -0.13}[row.codim] * (row.cover < 1)

    table = rows(accuracy, cover=[0.25, 1.0], classifier="network", kind="exact", **SYNTHETIC)
    (claim,) = (claim for claim in CLAIMS if claim.id == "cover-low-codim")
    row = claim.judge({"fig11": table}, "paper")
    assert (row["verdict"], row["measured"]) == ("not reproduced", pytest.approx(0.003))
