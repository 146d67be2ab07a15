"""What the claims about accuracy curves on Circles and Planes share."""

from functools import partial

import pandas as pd

from codim.papers.claim import Claim, Parts, above, below
from codim.papers.quantities import accuracy_at, area, areas, drops, each, select, spread_ratio, total_drop

AREA = "area (mean accuracy over ε < 1)"
UNSTATED = "The paper gives no batch size, initialisation or cleverhans version."
EXACT = {"classifier": "network", "kind": "exact"}
VISIBLE = 0.02  # the least difference in area that counts as an effect


def at(eps: float, table: pd.DataFrame, **values: str) -> Parts:
    return each(select(table, **values), "codim", accuracy_at(eps))


def overall(table: pd.DataFrame, by: str, **values: str) -> Parts:
    """The fall in the networks' exact area from the least codimension to the greatest."""
    return each(select(table, **EXACT, **values), by, lambda rows: total_drop(rows, "codim", area))


def transfer(table: pd.DataFrame) -> Parts:
    attacks = select(table, kind="transfer").groupby("attack")
    return {f"{name}, {part}": value for name, rows in attacks for part, value in at(0.95, rows).items()}


def falls(name: str, source: str, subject: str, table: str, attack: str = "bim") -> Claim:
    return Claim(
        name, source, f"{subject} lose robustness to {attack.upper()} at each rise in codimension.", "a steady fall",
        f"Fall in {AREA} from each codimension to the next", above(0), (table,),
        lambda rows: drops(select(rows, attack=attack, classifier="network"), "codim", area), caveat=UNSTATED,
    )  # fmt: skip


def truly_falls(name: str, source: str, subject: str, table: str) -> Claim:
    return Claim(
        name, source, f"{subject} are less robust at high codimension, against any attack.", "less robust",
        f"Fall in the exact {AREA} from the least codimension to the greatest", above(VISIBLE), (table,),
        partial(overall, by="optimizer"), "conclusion", UNSTATED,
    )  # fmt: skip


def varies_less(name: str, source: str, dataset: str, paper: str, tables: tuple[str, str], caveat: str = "") -> Claim:
    return Claim(
        name, source, f"On {dataset}, SGD varies less between retrainings than Adam.", paper,
        "Standard deviation of the area under BIM, SGD over Adam", below(1), tables, _spread, caveat=caveat,
    )  # fmt: skip


def _spread(sgd: pd.DataFrame, adam: pd.DataFrame) -> Parts:
    sgd, adam = (select(table, attack="bim", classifier="network") for table in (sgd, adam))
    return each(sgd, "codim", lambda rows: spread_ratio(areas(rows), areas(select(adam, codim=rows["codim"].iloc[0]))))
