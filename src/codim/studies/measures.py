"""A study's measures: of the data, of each classifier's radii, and of the answers that identify a model."""

import copy
import hashlib
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from codim.analysis.measurement import Measurement
from codim.cache.digests import digest_of
from codim.cache.fingerprints import visible_fingerprint
from codim.certify.brackets import bracket
from codim.certify.radius import Radius
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description
from codim.errors import UserError
from codim.geometry.dimension import intrinsic_dimension
from codim.geometry.norms import NormLike
from codim.geometry.separation import class_distances, class_separation, conflicting_duplicates
from codim.jobs.attacking import gradient_sweep
from codim.jobs.evaluation import accuracy_under_attack
from codim.jobs.trial import Trial, nearest_neighbor
from codim.models.classifier import Classifier
from codim.models.external.adapting import AdaptedModel, Layout, adapt_to_data, network_for
from codim.models.external.loading import load_model
from codim.neighbors.search import NeighborSearch
from codim.runtime import flushed_denormals, select_device
from codim.studies.networks import choose_budgets, pad_dimensions

_NEIGHBORS, _SCREENING_ROWS, _CANDIDATES = 5, 5000, 1000


def suspects(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Find the suspect rows of `x` (n, ...), worst first, with their scores and the classes that they lie among.

    A score is (a − b)/(a + b), for the mean L2 distances a to the five nearest other rows of the row's own class, and b
    to those of the nearest other class. A sample of the rows screens for candidates, which keeps the cost linear.
    """
    rows = everything = np.arange(len(y))
    if len(y) > _SCREENING_ROWS:
        sample = np.sort(np.random.default_rng(0).permutation(len(y))[:_SCREENING_ROWS])
        rows = np.argsort(-_scores(x, y, everything, sample)[0], kind="stable")[:_CANDIDATES]
    scores, among = _scores(x, y, rows, everything)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > 0)]
    return rows[order], scores[order], among[order]


def _scores(x: NDArray, y: NDArray, rows: NDArray, reference: NDArray) -> tuple[NDArray, NDArray]:
    own, other, among = np.full(len(rows), np.nan), np.full(len(rows), np.inf), np.full(len(rows), -1)
    queries = x if len(rows) == len(x) else x[rows]
    for label in np.unique(y[reference]):
        members = reference[y[reference] == label]
        distances, found = NeighborSearch(x[members]).neighbors(queries, min(_NEIGHBORS + 1, len(members)))
        counted = members[found] != rows[:, None]
        counted &= counted.cumsum(1) <= _NEIGHBORS
        mean = np.divide((distances * counted).sum(1), counted.sum(1), np.full(len(rows), np.nan), where=counted.any(1))
        own = np.where(y[rows] == label, mean, own)
        nearer = (y[rows] != label) & (mean < other)
        other[nearer], among[nearer] = mean[nearer], label
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((own - other) / (own + other)), among


def survey(trial: Trial, *, norm: NormLike) -> Measurement:
    """A row for each pair of classes. Row numbers run through the training set and then the test set."""
    data = trial.dataset
    cover = class_distances(data.x_train, data.y_train, data.x_test, data.y_test, norm, own=True)
    # Neighbours from another class's cluster would pull the estimate far down.
    own_class_size = np.median(np.bincount(data.y_train)[data.y_train])
    dimension = intrinsic_dimension(data.x_train, neighbors=int(np.clip(own_class_size // 2, 3, 20)))
    x, y = np.concatenate([data.x_train, data.x_test]), np.concatenate([data.y_train, data.y_test])
    conflict = np.full(len(y), -1)
    for number, rows in enumerate(conflicting_duplicates(x, y)):
        conflict[rows] = number
    pairs = class_separation(x, y, norm)
    return Measurement(
        pd.DataFrame({"row_a": pairs.rows[:, 0], "row_b": pairs.rows[:, 1], "reach": pairs.reach}),
        {
            "cover": cover,
            "conflict": conflict,
            **dict(zip(("suspects", "suspicion", "suspected_of"), suspects(x, y), strict=True)),
            "dimension": np.array([dimension.mle, dimension.two_nn]),
            "dimension_points": np.array([dimension.points]),
        },
    )


def measurement(trial: Trial, found: Radius, correct: NDArray, **facts: Any) -> Measurement:
    """One row of `facts`, and each point's ends. Ends that meet are stored as equal."""
    lower = np.where(found.exact, found.upper, found.lower)
    per_point = {"rows": trial.rows, "correct": correct, "lower": lower, "distance": found.upper}
    row = {"n_points": len(correct), "n_failed": int(found.failed.sum()), **facts}
    return Measurement(pd.DataFrame([row]), per_point)


def mistakes(found: Radius, name_of: Callable[[NDArray], Any]) -> dict[str, NDArray]:
    """The witnesses (n, d), and the UTF-8 names of the classes that they are taken for."""
    fooled, names = np.isfinite(found.upper), np.full(len(found.upper), "", object)
    if fooled.any():
        names[fooled] = name_of(found.witness[fooled])
    return {"witness": found.witness.reshape(len(fooled), -1), "mistaken_for": np.char.encode(names.astype(str))}


def baseline(trial: Trial, *, norm: NormLike) -> Measurement:
    model, data = trial.classifiers["nearest_neighbor"], trial.dataset
    model.has_rounded_rows = True
    found, _ = bracket(model, trial.x, trial.y, data.threat(norm, trial.x), "solver")
    return measurement(trial, found, model.predict(trial.x) == trial.y, method="solver")


_PROBED_ROWS = 2000
_STRETCHES = (1, 1.05, 1.15, 1.3, 1.6, 2, 3, 5)


def radii(
    trial: Trial,
    classifier: Classifier,
    y: NDArray,
    names_of: Callable[[NDArray], Any],
    description: Description,
    *,
    norm: NormLike,
    budgets: list[float] | None,
    effort: float,
    gates: Sequence[float] = (),
    **facts: Any,
) -> Measurement:
    """Measure a trial's radii. `y` are its labels as `classifier` gives them, and `names_of` turns those into text.

    A network's strongest attacks go to the `budgets`, to the one that it was trained at, and to the `gates`.
    """
    data, x, more = trial.dataset, trial.x, {}
    others = data.x_train[:: 1 + len(data.x_train) // _PROBED_ROWS]
    threat = data.threat(norm, x)
    budgets = budgets and [*budgets, trial.facts.get("trained_at", 0)]
    with flushed_denormals():
        found, attacks = bracket(classifier, x, y, threat, "both", effort, budgets=budgets, gates=gates, others=others)
        if attacks is None:
            facts["method"] = "solver"
        elif classifier.has_gradients:
            facts |= {"method": "gradients", "n_stalled": int(attacks.stalled.sum())}
            more["gradient_distance"] = attacks.gradient_distance
        else:
            facts["method"] = "queries"
        more |= mistakes(found, lambda points: names_of(classifier.predict(points)))
        if description.from_images:
            more |= _in_whole_pixels(classifier, x, y, found, description)
        result = measurement(trial, found, classifier.predict(x) == y, **facts)
    result.per_point.update(more)
    return result


def trained_radii(trial: Trial, *, describe: Callable[[], Description], **attack: Any) -> Measurement:
    """Measure a study's own network as the user gets it: as a function of the units that a given model gets."""
    description, flat = describe(), replace(trial, dataset=pad_dimensions(trial.dataset))
    state = {name: value.cpu().double() for name, value in trial.model.state_dict().items()}
    state["0.weight"] = state["0.weight"] / torch.tensor(description.own.scale, dtype=torch.float64)
    state["0.bias"] = state["0.bias"] - (state["0.weight"] * torch.tensor(description.own.offset)).sum(1)
    (exported := copy.deepcopy(trial.model)).load_state_dict(state)
    shape, device = flat.x.shape[1:], next(exported.parameters()).device
    network = network_for(exported, Layout(shape), shape, description.own, device)
    network.has_rounded_rows = True
    result = radii(flat, network, trial.y, np.array(description.classes, object).take, description, **attack)
    result.per_point["weights"] = state_dict_bytes(exported.state_dict())
    return result


def state_dict_bytes(state: Mapping[str, torch.Tensor]) -> NDArray[np.uint8]:
    """The bytes of a state dict's file, so that the report can write it without torch."""
    torch.save({name: value.cpu() for name, value in state.items()}, file := BytesIO())
    return np.frombuffer(file.getvalue(), np.uint8)


def _in_whole_pixels(
    classifier: Classifier, x: NDArray, y: NDArray, found: Radius, description: Description
) -> dict[str, NDArray]:
    """Stretch each change until its rounded image fools the model, since rounding to 8 bits may undo an attack."""
    own, factor = description.own, description.file_scale
    pixels, pending = np.zeros(x.shape, np.uint8), np.flatnonzero(np.isfinite(found.upper) & (found.upper > 0))
    fools = np.zeros(len(x), bool)
    for stretch, whole in product(_STRETCHES, (np.rint, np.ceil)):  # rounding up keeps even the smallest change
        if len(pending):
            start, end = (own.in_own_units(each[pending]) * factor for each in (x, found.witness))
            change = np.sign(found.witness[pending] - x[pending]) * np.abs(end - start)
            pixels[pending] = (start.round() + np.sign(change) * whole(stretch * np.abs(change))).clip(0, 255)
            rounded = own.measured(pixels[pending].reshape(len(pending), -1) / factor)
            fools[pending] = classifier.predict(rounded.reshape(start.shape)) != y[pending]
            pending = pending[~fools[pending]]
    return {"pixels": pixels, "pixels_fool": fools}


_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 16, 500, 2**21
_SPREADS = 0.1, 0.5, 2  # of the points off the rows, in each feature's standard deviations
_SIDES = 0.99, 1.01  # of the way to a witness, which itself is so near the boundary that rounding decides its label


def answers_digest(classifier: Classifier, data: Dataset, points: int) -> str:
    """Digest a model's answers on the `points` attacked rows, on some training rows, and on points around those."""
    count = _row_count(data)
    tested = Trial(data, sample=max(points, count)).x  # so that a quick look with fewer points has the same digest
    trained = data.x_train[:: 1 + len(data.x_train) // count]
    generator, deviation = np.random.default_rng(0), trained.std(0)
    if data.fixed is not None:
        deviation[data.fixed] = 0
    around = [trained + spread * deviation * generator.standard_normal(trained.shape, "f4") for spread in _SPREADS]
    # The order of a sum, and so its last bits, depends on the number of threads.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        answers = [_answers(classifier, x) for x in (tested, trained)]
        try:
            answers += [_answers(classifier, _in_bounds(x, data)) for x in around]
        except Exception as error:  # an encoder refuses a number between two of its categories
            answers.append(type(error).__name__)
    return digest_of(answers)


def boundary_digest(classifier: Classifier, data: Dataset, found: Measurement) -> str:
    """Digest a model's labels just short of the witnesses that were `found`, and just beyond them."""
    distance = found.per_point["distance"]
    fooled = (distance > 0) & np.isfinite(distance)
    if not fooled.any():
        return digest_of([])
    clear_of_rounding = fooled & (distance > np.median(distance[fooled]) / 10)
    chosen = np.flatnonzero(clear_of_rounding)[: _row_count(data)]
    x = data.x_test[found.per_point["rows"][chosen]]
    change = found.per_point["witness"][chosen].reshape(x.shape) - x
    return digest_of([_labels(classifier, _in_bounds(x + side * change, data)) for side in _SIDES])


def still_holds(classifier: Classifier, data: Dataset, found: Measurement) -> bool:
    """Check that the model's boundary still lies where an earlier measurement `found` it."""
    return bool(boundary_digest(classifier, data, found) == found.table["boundary"].iloc[0])


def _answers(classifier: Classifier, x: NDArray) -> str:
    """Digest labels and scores. A forest's threads add its float64 scores in any order, which float32 hides."""
    labels = _labels(classifier, x)
    scores = classifier.scores(x).float().numpy().tobytes() if classifier.has_scores else b""
    return digest_of([labels, hashlib.sha256(scores).hexdigest()])


def _labels(classifier: Classifier, x: NDArray) -> list[str]:
    return list(map(str, classifier.predict(x).tolist()))


def _in_bounds(x: NDArray, data: Dataset) -> NDArray:
    return x if data.bounds is None else x.clip(*data.bounds).astype(x.dtype)


def _row_count(data: Dataset) -> int:
    """Choose how many rows to ask about: fewer if they are large images."""
    return int(np.clip(_MOST_VALUES // data.x_train[0].size, _FEWEST_ROWS, _MOST_ROWS))


def given_model(
    dataset: Dataset | None = None, *, model: str, weights: str | None, state: str | None, device: str
) -> Any:
    """The user's model, if it still has the fingerprint `state`."""
    loaded = load_model(model, weights, select_device(device))
    if state and visible_fingerprint(loaded) != state:
        raise UserError(
            "the model is not the one that was planned for: a file that it reads has changed, or its function gives "
            "other weights each time. Run the command again; seed the function, or pass --weights."
        )
    return loaded


def adapt_to_dataset(model: Any, dataset: Dataset, description: Description, device: str) -> AdaptedModel:
    return adapt_to_data(model, dataset.x_train, description.classes, description.own, select_device(device))


def given_radii(trial: Trial, *, describe: Callable[[], Description], device: str, **attack: Any) -> Measurement:
    """Measure the trial's `given` classifier, or its network: a hardened copy, whose weights are kept too."""
    description, model = describe(), trial.others["given"] if trial.network is None else trial.network
    result = adapted_radii(trial, adapt_to_dataset(model, trial.dataset, description, device), description, **attack)
    if trial.network is not None:
        result.per_point["weights"] = state_dict_bytes(trial.network.state_dict())
    return result


def adapted_radii(trial: Trial, ready: AdaptedModel, description: Description, **attack: Any) -> Measurement:
    facts: dict[str, Any] = {"notes": json.dumps(ready.notes), "trainable": ready.module is not None}
    try:
        found = radii(trial, ready.classifier, ready.targets[trial.y], ready.names_of, description, **attack, **facts)
        found.table["boundary"] = boundary_digest(ready.classifier, trial.dataset, found)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise UserError(f"attacking the model failed: {error}") from error
    return found


def figure_nine(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    """FGSM and BIM on a network that was trained in extra dimensions, with 1-NN on the same points."""
    budgets = choose_budgets(trial.dataset, norm, budgets)
    data = pad_dimensions(trial.dataset, int(trial.facts["codim"]))
    trial, tables = replace(trial, dataset=data, others={"nearest_neighbor": nearest_neighbor(data)}), []
    for attack in ("fgsm", "bim"):
        found = gradient_sweep(trial, attack=attack, norm=norm, budgets=budgets, steps=30)
        judged = accuracy_under_attack(trial, {"epsilon": budgets, **found})
        tables.append(judged.table.assign(attack=attack, norm=norm))
    return Measurement(pd.concat(tables))
