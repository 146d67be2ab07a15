"""Each claim of Adversarial Spheres follows its tables: made-up ones that agree, and contrary ones."""

import numpy as np
import pandas as pd
import pytest

from codim.geometry.error_sets import cap_distance
from codim.papers.spheres.claims import CLAIMS
from codim.papers.verdicts import CLAIMS as ALL_CLAIMS


def interval(name, value):
    return {name: value, f"{name}_low": 0.99 * value, f"{name}_high": 1.01 * value}


def network(*, rate=1e-8, distance=0.18, found=500, **others):
    row = {
        "kind": "errors",
        "status": "ok",
        "statistics": "",
        "dimension": 500,
        "training_points": 50_000_000,
    }
    row |= {"model": "relu", "hidden_units": 1000, "variant": "online", "n_errors": 100, "radius": 1.0}
    row |= {"n_attacked": 500, "n_found": found} | interval("error_rate", rate) | interval("distance", distance)
    return [row | others | {"sphere": sphere} for sphere in ("inner", "outer")]


def quadratic(out_of_range, log10_error, **others):
    rates = {"log10_error_exact": log10_error, "log10_error_normal": log10_error}
    return network(model="quadratic", n_out_of_range=out_of_range / 2, **rates, **others)


def outline(count, stretch):
    angles = np.linspace(0, 2 * np.pi, 21)
    shared = {"kind": "boundary", "status": "ok", "sphere": "outer", "outer_radius": 1.3}
    vertices = {"u": 1.15 * stretch * np.cos(angles), "v": 1.15 * np.sin(angles)}
    return pd.DataFrame(shared | vertices | {"adversarial_directions": count, "training_points": 50_000_000})


def tables(*, agree, share_of_bound=None):
    def pick(agreeing, contrary):
        return agreeing if agree else contrary

    relu = network(**pick({}, {"rate": 1e-3, "distance": 0.7, "found": 5}))
    relu += network(dimension=50, found=pick(0, 500))
    relu += [{"kind": "closest_pair", "dimension": 500, "distance": pick(1.24, 0.9)}]
    quadratics = quadratic(pick(0, 40), -30)
    quadratics += quadratic(pick(330, 480), pick(-20, -3), variant="fixed_set", found=pick(500, 0))
    shares = dict.fromkeys(("ignored_share", "ignored_share_normal"), pick(0.62, 0.4))
    quadratics += [{"kind": "ignorable", "dimension": 2000, "error_rate": 1e-14, **shares}]
    distance = (share_of_bound or 0.7) * cap_distance(500, 1e-8)
    bound = network(distance=distance) + quadratic(9, -8, **interval("exact_distance", distance))
    mnist = {"status": "ok", "share": 0.01, "component": np.arange(1, 101), "cap_distance": 0.6}
    mnist |= {"variance": pick(0.8, 1) ** np.arange(100)} | interval("distance", pick(6, 0.5))
    slices = [outline(0, pick(1, 2)), outline(1, pick(2, 1)), outline(2, pick(2, 1))]
    made = {
        "relu": relu,
        "quadratic": quadratics,
        "bound": bound,
        "mnist": mnist,
        "slices": pd.concat(slices),
    }
    return {f"spheres_{name}": pd.DataFrame(rows).reset_index(drop=True) for name, rows in made.items()}


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.id)
def test_contrary_data_changes_the_verdict(claim):
    contrary = tables(agree=False, share_of_bound=1.5 if claim.id == "spheres-under-bound" else 0.2)
    assert claim in ALL_CLAIMS
    assert claim.judge(tables(agree=True), "paper")["verdict"] == "reproduced"
    assert claim.judge(contrary, "paper")["verdict"] == "not reproduced"


@pytest.mark.parametrize("agree", [True, False])
def test_short_training_leaves_claims_about_long_training_untested_and_their_intervals_as_measured(agree):
    short = {name: table.assign(training_points=10**6) for name, table in tables(agree=agree).items()}
    judged = {claim.id: claim.judge(short, "shortened") for claim in CLAIMS}
    tested = {name.removeprefix("spheres-") for name, row in judged.items() if row["verdict"] != "untested"}
    assert tested == {
        "closest-pair",
        "ignored-input",
        "under-bound",
        "near-bound",
        "mnist-variance",
        "mnist-half-space",
    }
    assert judged["spheres-low-dimensions"]["parts"] == ("n 50: 0 [0, 0.00368]" if agree else "n 50: 1 [0.996, 1]")


def test_only_long_training_in_low_dimensions_tests_the_claim_about_them():
    (claim,) = (claim for claim in CLAIMS if claim.id == "spheres-low-dimensions")
    short = network() + network(dimension=20, found=500, training_points=500_000)
    assert claim.judge({"spheres_relu": pd.DataFrame(short)}, "paper")["verdict"] == "untested"
    judged = claim.judge({"spheres_relu": pd.DataFrame(short + network(dimension=50, found=0))}, "paper")
    assert (judged["verdict"], judged["parts"]) == ("reproduced", "n 50: 0 [0, 0.00368] holds")


def test_a_diverged_network_is_inconclusive():
    diverged = {name: table.assign(status="diverged") for name, table in tables(agree=True).items()}
    for name in ("spheres_slices", "spheres_bound"):  # nothing was measured
        diverged[name] = diverged[name].drop(columns=["sphere", "u", "v", "n_errors"], errors="ignore")
    needs_no_network = ("spheres-closest-pair", "spheres-ignored-input", "spheres-mnist-variance")
    judged = [claim.judge(diverged, "paper") for claim in CLAIMS if claim.id not in needs_no_network]
    assert {row["verdict"] for row in judged} == {"inconclusive"}
