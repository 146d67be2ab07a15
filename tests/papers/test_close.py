import math

import pandas as pd
import pytest

from codim.analysis.intervals import Interval
from codim.papers.claim import UNKNOWN, Claim, above, near
from codim.papers.verdict_plot import verdict_chart

SHIFT = math.sqrt(2) / 1.96  # of an interval whose arms are 1


def judged(*parts, band=(0, math.inf), seeds=(0, 1), scale="paper", **fields):
    claim = Claim(
        "id", "", "A claim.", "", "", band, ("table",), lambda _: dict(zip("abc", parts, strict=False)), **fields
    )
    return claim.judge({"table": pd.DataFrame({"seed": seeds})}, scale)


def around(value):
    return Interval(value, value - 1, value + 1)


@pytest.mark.parametrize("edge", [-1, 1])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_verdict_is_close_within_the_shift_of_where_it_changes(edge, side):
    near_it, far = (judged(around(edge + side * SHIFT * factor)) for factor in (0.99, 1.01))
    assert near_it["close"] is True and far["close"] is False
    assert near_it["verdict"] == far["verdict"] != judged(around(edge - side * 0.01))["verdict"]


def test_a_part_on_the_edge_counts_only_if_the_verdict_rests_on_it():
    assert judged(around(1.1), around(5))["close"]
    assert not judged(around(1.1), around(5), around(-5))["close"]
    assert not judged(around(1.1), around(0))["close"]


def test_a_shift_into_a_narrow_band_counts():
    assert judged(around(0.3), band=near(0, 1.1))["close"]


def test_values_without_an_interval():
    lone, band = Interval(1, 1, 1), above(0.95)
    assert judged(lone, band=band, seeds=[0])["close"]
    assert not judged(lone, band=above(0.85), seeds=[0])["close"]
    assert not judged(lone, band=band)["close"]
    assert not judged(lone, band=band, seeds=[0], trained=False)["close"]
    assert not judged(UNKNOWN)["close"]


def test_an_untested_claim_is_never_close():
    for row in judged(around(1.1), scale="smoke"), judged(around(1.1), enough=lambda table: len(table) > 2):
        assert (row["verdict"], row["close"]) == ("untested", False)


def test_the_chart_rings_the_close_ones():
    (ax,) = verdict_chart(pd.DataFrame([judged(around(5)), judged(around(1.1))])).axes
    assert [line.get_ydata()[0] for line in ax.lines if line.get_fillstyle() == "none"] == [1]
