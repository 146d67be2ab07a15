"""The loss's gradient, and the attacks that follow it, on Planes in two dimensions (appendix D)."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from codim.analysis.measurement import Measurement
from codim.jobs.sweep import gradient_sweep
from codim.jobs.trial import Trial
from codim.models.choice import predict
from codim.models.classifier import as_network
from codim.models.logits import lead_of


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
