import numpy as np
import pytest

from codim.errors import UserError
from codim.results.run import matching, refuse_several

ROWS = [
    {"codim": codim, "norm": norm, "seed": seed, "noise": 0.3, "variant": None, "_file": codim}
    for codim in (1, 100)
    for norm in ("2", "inf")
    for seed in range(5)
]


@pytest.mark.parametrize(
    ("wanted", "count"),
    [
        ({"norm": 2}, 10),
        ({"norm": np.inf, "codim": "100"}, 5),
        ({"seed": np.int64(3), "codim": 100.0}, 2),
        ({"noise": 0.1 + 0.2, "variant": ""}, 20),
    ],
)
def test_values_match_as_a_table_or_a_person_spells_them(wanted, count):
    assert len(matching(ROWS, wanted, "them")) == count


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"codim": 10}, "has codim=10. They have 1, 100"),
        ({"codim": [1]}, "They have 1, 100"),
        ({"codim": 1, "seed": 5}, "with codim=1 has seed=5. They have 0 to 4"),
        ({"depth": 1}, "column depth. They have codim, norm, seed, noise.$"),
    ],
)
def test_a_miss_says_what_there_is(wanted, message):
    with pytest.raises(UserError, match=message):
        matching(ROWS, wanted, "them")


def test_only_columns_that_tell_things_apart_are_asked_for():
    with pytest.raises(UserError, match=r"fits 10 of them. Choose codim from 1, 100; seed from 0 to 4\.$"):
        refuse_several(ROWS, lambda row: (row["_file"], row["seed"]), "them")
