"""Measures on Circles and Planes: angles, gradient fields, cross-sections, and 1-NN's guarantee."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from codim.analysis.measurement import Examples, Measurement
from codim.datasets.dataset import Dataset
from codim.geometry.manifolds import Manifold
from codim.jobs.attacking import gradient_sweep
from codim.jobs.radii import robust_accuracy
from codim.jobs.trial import Trial
from codim.models.classifier import as_network
from codim.models.outputs import lead_of
from codim.models.problem import predict

BIN_EDGES = np.arange(0, 91, 2)  # degrees


def perturbation_angles(trial: Trial, examples: Examples, *, manifold: Callable[[], Manifold]) -> Measurement:
    """The histogram for the perturbations at the largest budget."""
    return _histogram(manifold().angle_to_normal_space(trial.x, examples["points"][-1] - trial.x))


def random_angles(trial: Trial, *, manifold: Callable[[], Manifold]) -> Measurement:
    """The control: the histogram for uniformly random directions at the same points."""
    directions = np.random.default_rng(trial.seed).standard_normal(trial.x.shape)
    return _histogram(manifold().angle_to_normal_space(trial.x, directions))


def _histogram(angles: NDArray) -> Measurement:
    """Shares are of the points that moved: one that stalled has no angle."""
    moved = angles[~np.isnan(angles)]
    table = pd.DataFrame(
        {
            "angle_low": BIN_EDGES[:-1],
            "angle_high": BIN_EDGES[1:],
            "share": np.histogram(moved, BIN_EDGES)[0] / (len(moved) or np.nan),
            "n_points": len(angles),
            "n_stalled": len(angles) - len(moved),
        }
    )
    return Measurement(table, {"angle": angles.astype(np.float32)})


def gradient_field(trial: Trial) -> Measurement:
    """A row per grid point and backend. Each point has the label of the nearer plane."""
    first, second = (axis.ravel() for axis in np.meshgrid(np.linspace(-10, 10, 21), np.linspace(-0.975, 2.975, 80)))
    x, y = np.stack([first, second], 1), (second > 1).astype(int)
    tables = [
        pd.DataFrame({"backend": backend, "x1": first, "x2": second, **_gradients(trial.model, x, y, backend)})
        for backend in ("cleverhans", "codim")
    ]
    return Measurement(pd.concat(tables))


def _gradients(model: nn.Module, x: NDArray, y: NDArray, backend: str) -> dict[str, NDArray]:
    """Each point's own cross-entropy gradient, as a unit vector and the logarithm of its length.

    `cleverhans` differentiates the loss in float32. `codim` takes the margin's gradient, and multiplies by
    the chance of the wrong class in logarithms, which cannot underflow.
    """
    network = as_network(model)
    points, labels = network.checked(x, y)
    with network.evaluating():
        logits = network.differentiable()(points.requires_grad_())
        margin = -lead_of(logits, labels)
        loss = margin.sum() if backend == "codim" else nn.functional.cross_entropy(logits, labels, reduction="sum")
        gradient = torch.autograd.grad(loss, points)[0].double().cpu()
    length = gradient.norm(dim=1)
    log_length = length.log() + (nn.functional.logsigmoid(margin.detach()).cpu() if backend == "codim" else 0)
    along, across = (gradient / length[:, None]).nan_to_num(0).T.numpy()
    return {"direction1": along, "direction2": across, "log10_length": log_length.numpy() / np.log(10)}


def attack_paths(trial: Trial, *, eps: float, **path: Any) -> Measurement:
    """A row per test point, attack and backend. `progress` is the distance moved toward the other plane."""
    tables = []
    for backend in ("cleverhans", "codim"):
        for attack in ("pgd", "fgsm", "bim"):
            found = gradient_sweep(trial, attack=attack, norm=2, budgets=[eps], backend=backend, **path)
            end = found["points"][0]
            table = {
                **{"backend": backend, "attack": attack, "norm": "2", "epsilon": eps, "label": trial.y},
                **{"x1": trial.x[:, 0], "x2": trial.x[:, 1], "end1": end[:, 0], "end2": end[:, 1]},
                "progress": (end - trial.x)[:, 1] * (1 - 2 * trial.y),
                "predicted": predict(trial.model, end),
                "log10_length": _gradients(trial.model, trial.x, trial.y, "codim")["log10_length"],
            }
            tables.append(pd.DataFrame(table))
    return Measurement(pd.concat(tables))


def cross_sections(
    trial: Trial, *, classifier: str, heights: list[float], half_side: float, pixels: int
) -> Measurement:
    """A row for each run of pixels, from `x_low` to `x_high` at (y, z), that gets the inner circle's label.

    A section without any has one row, with no run. Runs keep the table a hundredth of the pixels' size.
    """
    edges = np.linspace(-half_side, half_side, pixels + 1)
    centres, tables = (edges[:-1] + edges[1:]) / 2, []
    for z in heights:
        points = np.stack(np.broadcast_arrays(centres, centres[:, None], z), -1).reshape(-1, 3)
        inner = trial.classifiers[classifier].predict(points).reshape(pixels, pixels) == 0
        change = np.diff(inner.astype(int), prepend=0, append=0)
        (row, start), (_, stop) = np.nonzero(change > 0), np.nonzero(change < 0)
        runs = pd.DataFrame({"y": centres[row], "x_low": edges[start], "x_high": edges[stop]})
        tables.append(runs.reindex(range(max(1, len(runs)))).assign(z=z))
    return Measurement(pd.concat(tables).assign(classifier=classifier))


def exact_with_guarantee(trial: Trial, *, budgets: list[float], reach: float, cover: float | None) -> Measurement:
    """1-NN's exact curve, and the L2 budget up to which Theorem 3 rules out errors. Circles' cover is measured."""
    measured = robust_accuracy(trial, norm="2", budgets=budgets, classifier="nearest_neighbor")
    measured.table["guarantee"] = max(0, reach - (cover or circles_cover(trial.dataset)) / 2)
    return measured


def circles_cover(dataset: Dataset) -> float:
    """The exact δ: the chord from the middle of a circle's widest gap to its end."""
    chords = []
    for label in (0, 1):
        first, second = dataset.x_train[dataset.y_train == label, :2].astype(float).T
        angles = np.sort(np.arctan2(second, first))
        widest = np.diff(angles, append=angles[0] + 2 * np.pi).max()
        chords.append(2 * np.hypot(first, second).max() * np.sin(widest / 4))
    return float(max(chords))
