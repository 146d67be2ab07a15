"""The findings that open the report. The words here hold no result: each comes from the run's verdicts and tables."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from codim.analysis.intervals import Interval
from codim.papers.geometry.curve_claims import EXACT
from codim.papers.quantities import select
from codim.papers.spheres.quantities import final
from codim.papers.spheres.scale import PAPER_DIMENSION
from codim.papers.statements import Row, Statement, Unmeasured, change, percent

INTRODUCTION = (
    "Data often lie on a surface that has far fewer dimensions than the space around it. The number of dimensions "
    "left over is the codimension. An attack moves a test point by at most a budget ε to make a classifier err, and "
    "robust accuracy is the share of test points that no such move can turn into an error. Where we give a robust "
    "accuracy below, it is computed exactly, so no stronger attack can lower it. For networks it is a mean over "
    "retrainings, which start from different random weights, without any whose training failed.",
    "The first paper, Khoury and Hadfield-Menell's “On the Geometry of Adversarial Examples” (arXiv 1811.00525), "
    "argues that a high codimension makes networks easy to attack. Its datasets are Circles (two concentric circles) "
    "and Planes (two parallel squares), whose classes are 2 apart, so that the best classifier is robust up to "
    "ε = 1. It compares networks with 1-NN, which gives a point the label of its nearest training point. The second "
    "paper, Gilmer et al.'s “Adversarial Spheres” (arXiv 1801.02774), argues that in many dimensions even very rare "
    "errors lie near most points. We know its numbers from a summary of it.",
)
_EPS = 0.9  # near the best classifier's radius, where networks differ most


class Finding(NamedTuple):
    headline: str
    text: str
    figures: list[str]


def _accuracy(table: pd.DataFrame, eps: float = _EPS, /, **values: Any) -> float:
    return float(select(table, epsilon=eps, **values)["accuracy"].mean())


def _with_codimension(table: pd.DataFrame, **values: str) -> str:
    ends = table["codim"].min(), table["codim"].max()
    return change(*(_accuracy(table, codim=codim, **EXACT, **values) for codim in ends))


def _rising(table: pd.DataFrame) -> str:
    least, greatest = table["codim"].min(), table["codim"].max()
    return f"As the codimension rises from {least:g} to {greatest:g}, robust accuracy at ε = {_EPS}"


def _cost(_: Row, table: pd.DataFrame) -> str:
    return f"{_rising(table)} {_with_codimension(table)}."


def _by_adversary(_: Row, table: pd.DataFrame) -> str:
    stalling, whole = (_with_codimension(table, adversary=rule) for rule in ("cleverhans", "pgd"))
    return f"{_rising(table)} {stalling} after training against cleverhans. With whole steps it {whole}."


def _zeroed(_: Row, table: pd.DataFrame) -> str:
    codim = table["codim"].max()
    accuracy = partial(_accuracy, table.fillna({"variant": "baseline"}), codim=codim, **EXACT)
    sgd, adam = (
        change(*(accuracy(optimizer=optimizer, variant=variant) for variant in ("baseline", "zeroed")))
        for optimizer in ("sgd", "adam")
    )
    where = f"at codimension {codim:g} and ε = {_EPS}"
    return f"From the random start to the start at 0, robust accuracy {where} {sgd} with SGD, and {adam} with Adam."


def _by_density(_: Row, table: pd.DataFrame) -> str:
    codim, covers = table["codim"].max(), (table["cover"].max(), table["cover"].min())
    exact, attacked = (
        change(*(_accuracy(table, codim=codim, cover=cover, classifier="network", kind=kind) for cover in covers))
        for kind in ("exact", "attack")
    )
    return (
        f"From the sparsest grid to the densest, robust accuracy at codimension {codim:g} and ε = {_EPS} {exact}. "
        f"Accuracy under the paper's own attack, which can miss errors, {attacked}."
    )


def _neighbors_exactly(_: Row, table: pd.DataFrame) -> str:
    within, beyond = (_accuracy(table, eps, classifier="nearest_neighbor", kind="exact") for eps in (0.3, 0.4))
    return f"The robust accuracy of 1-NN is {percent(within)} at ε = 0.3, and {percent(beyond)} at ε = 0.4."


def _neighbors_by_transfer(_: Row, table: pd.DataFrame) -> str:
    accuracy = partial(_accuracy, table, 0.5, model="robust", attack="bim")
    neighbor, network = (percent(accuracy(classifier=name)) for name in ("nearest_neighbor", "network"))
    return f"At ε = 0.5, 1-NN gets {neighbor} of those images right, and the network {network}."


def _counted_errors(_: Row, table: pd.DataFrame) -> str:
    def count(column: str, rows: pd.DataFrame) -> Interval:
        return Interval(*[rows.nlargest(1, "error_rate")[column].item()] * 3)

    errors, tested = (final(table, partial(count, column))[""].value for column in ("n_errors", "n_tested"))
    return f"On its worse sphere, the network gets {errors:,.0f} of {tested:,.0f} fresh points wrong."


def _share(sentence: str) -> Callable[..., str]:
    """With the claim's weakest part."""
    return lambda row, *_: sentence.format(percent(row["measured"]))


def _distances(row: Row, table: pd.DataFrame) -> str:
    pair = table.loc[table["kind"] == "closest_pair", "distance"]
    if pair.empty:
        raise Unmeasured
    return (
        f"They are {row['measured'] * pair.item():.2f} away on average, where the two closest of many random points "
        f"are {pair.item():.2f} apart."
    )


# Each topic has a sentence of background, and its statements. The first that the run tests is the headline.
# fmt: off
TOPICS: list[tuple[str, list[Statement]]] = [
    ("The networks on Planes have adversarial training, which means that they are trained on attacked points. All "
     "networks in this finding use the optimiser Adam.", [
        Statement(
            "planes-adam-exact", "a higher codimension makes the first paper's networks on Planes less robust",
            "a higher codimension costs the first paper's networks on Planes little or no robustness", numbers=_cost,
        ),
        Statement(
            "circles-adam-exact", "ordinarily trained networks on Circles lose robustness with codimension",
            "ordinarily trained networks on Circles lose little or no robustness with codimension", numbers=_cost,
        ),
        Statement(
            "planes-nn-exact", "1-NN is robust on the paper's Planes almost up to ε = 1",
            "1-NN is not robust on the paper's Planes almost up to ε = 1",
        ),
        Statement(
            "planes-nn-staggered", "1-NN stays robust if the two planes' training points are not aligned",
            "1-NN loses robustness if the two planes' training points are not aligned",
        ),
    ]),
    ("The first paper trains against the library cleverhans, whose attack takes ever shorter steps as a network grows "
     "confident. As a check of our own, we also train against an attack that always takes its whole step.", [
        Statement(
            "planes-sound-adversary", "codimension costs robustness on Planes when the training attack never stalls",
            "codimension costs little or no robustness on Planes when the training attack never stalls",
            numbers=_by_adversary,
        ),
    ]),
    ("The extra coordinates of Circles are always 0, so neither Adam nor plain SGD moves their weights from "
     "their random start. As checks of our own, we set them to 0, and we change the network's shape.", [
        Statement(
            "circles-cause", "codimension costs robustness on Circles when untrained weights start at 0",
            "codimension costs little or no robustness on Circles when untrained weights start at 0", "with", _zeroed,
        ),
        Statement(
            "circles-architectures", "codimension costs robustness on Circles in other networks",
            "codimension costs little or no robustness on Circles in other networks", "with",
        ),
    ]),
    ("The training points of Planes form a grid, and the paper reports that a denser one helps.", [
        Statement(
            "cover-helps", "more training points make adversarial training more robust",
            "more training points make adversarial training less robust", numbers=_by_density,
        ),
    ]),
    ("On MNIST's digits, ε is the most that any pixel may change, on a scale from 0 to 1. The paper tests 1-NN on "
     "images that were attacked to fool an adversarially trained network, and we add 1-NN's own worst case.", [
        Statement(
            "mnist-nn-better-exact", "1-NN is robust on MNIST at large budgets",
            "1-NN is not robust on MNIST at large budgets", numbers=_neighbors_exactly,
        ),
        Statement(
            "mnist-bim-beyond", "1-NN is far ahead of that network on its attacked images at large budgets",
            "1-NN is not far ahead of that network on its attacked images at large budgets",
            numbers=_neighbors_by_transfer,
        ),
        Statement(
            "mnist-bim-nn", "1-NN's accuracy on such images agrees with the paper's",
            "1-NN's accuracy on such images differs from the paper's",
            numbers=lambda row, _: f"The paper reports {percent(float(row['paper']))}.",
        ),
    ]),
    (f"That paper trains a ReLU network to tell two concentric spheres apart in {PAPER_DIMENSION} dimensions, and "
     "attacks it without leaving the spheres. The summary gives no initial weights, and the error rate depends on "
     "them.", [
        Statement(
            "spheres-relu-no-errors", "the second paper's network almost never errs on fresh points",
            "the second paper's network errs on fresh points more often than that paper reports",
            numbers=_counted_errors,
        ),
        Statement(
            "spheres-relu-attack", "an attack finds an error of that network from almost every starting point",
            "an attack often fails to find an error of that network",
            numbers=_share("It succeeds from {} of the starting points."),
        ),
        Statement(
            "spheres-errors-are-near", "the attack's errors are far nearer to a point than other samples are",
            "the attack's errors are not far nearer to a point than other samples are", numbers=_distances,
        ),
        Statement(
            "spheres-low-dimensions", "the attack fails on spheres of under 100 dimensions, as reported",
            "the attack works on spheres of under 100 dimensions too, where it is reported to fail",
            numbers=_share("There it succeeds from up to {} of the starting points."),
        ),
    ]),
    ("That paper proves that on a sphere, a classifier's error rate limits the mean distance from a point to the "
     "nearest error. It also trains a quadratic network, whose weights show whether it ever errs.", [
        Statement(
            "spheres-near-bound", "distances to errors on the spheres come fairly close to the second paper's bound",
            "distances to errors on the spheres stay far below the second paper's bound", "for",
            _share("The network that does worst reaches {} of the bound."),
        ),
        Statement(
            "spheres-under-bound", "the measured distances obey the bound",
            "the measured distances exceed the bound", "for",
        ),
        Statement(
            "spheres-quadratic-perfect", "the paper's amount of fresh data makes the quadratic network perfect",
            "the paper's amount of fresh data does not make the quadratic network perfect",
        ),
    ]),
]
# fmt: on


def findings(rows: Mapping[str, Row], table: Callable[[str], pd.DataFrame]) -> list[Finding]:
    """From the verdicts by their ids, and each figure's `table` by its name. A claim without a row is untested."""
    found = []
    for background, statements in TOPICS:
        tested = [each for each in statements if each.id in rows and rows[each.id]["verdict"] != "untested"]
        figures = {each.id: rows[each.id]["tables"].split() for each in tested}
        said = [line for each in tested for line in each.sentences(rows[each.id], [*map(table, figures[each.id])])]
        if open_questions := [f"whether {each.yes}" for each in statements if each not in tested]:
            # The later ones lean on the first, so they are not listed without an answer to it.
            said.append(f"This run does not test {', or '.join(open_questions[: None if tested else 1])}.")
        shown = list(dict.fromkeys(name for names in figures.values() for name in names))
        found.append(Finding(said[0], " ".join([background, *said[1:]]), shown))
    return found
