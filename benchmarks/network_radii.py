"""Exact L2 radii of shallow networks, beside SCIP, on one core. Needs the `bench` extra and CODIM_MNIST_DIR."""

import os
import time
from typing import Literal

import numpy as np
import pyscipopt
import torch
from numpy.typing import NDArray
from timing import one_core, seconds
from torch import nn

import codim

CLOSED = 1 + 1e-6
SCIP_SECONDS = 12  # a point; one that needs more counts as needing this much
SCIP_TOLERANCE = 1e-4  # its constraints hold only to 1e-6, on the scale of the weights
Points = tuple[NDArray, NDArray]


def weights_of(model: nn.Module) -> list[NDArray]:
    return [parameter.detach().double().numpy() for parameter in model.parameters()]


def bracket(model: nn.Module, x: NDArray, y: NDArray) -> Points:
    found = codim.exact_radius(model, x, y)
    return found.lower, found.upper


def scip_bracket(model: nn.Module, x: NDArray, label: int, reach: float) -> tuple[float, float, float]:
    """SCIP's lower end, upper end and solving time for two classes, given that an error lies within `reach`.

    It gets the same help as our search: the row space for coordinates, no variables for units that keep their
    sign within `reach`, and binaries only for the concave ones.
    """
    w1, b1, w2, b2 = weights_of(model)
    lengths = np.linalg.norm(w1, axis=1)
    z, a = (w1 @ x + b1) / lengths, (w2[label] - w2[1 - label]) * lengths
    unstable, on, scale = np.abs(z) < reach, z >= reach, np.abs(a[z > -reach]).max()
    normals = w1 / lengths[:, None]
    rows = np.linalg.qr(np.vstack([a[on] @ normals[on] / scale, normals[unstable]]).T, mode="r").T

    program = pyscipopt.Model()
    program.hideOutput()
    program.setParams({"limits/time": SCIP_SECONDS, "limits/gap": 2e-6, "timing/clocktype": 1})
    delta, square = [program.addVar(lb=-reach, ub=reach) for _ in rows.T], program.addVar(ub=reach**2)
    moved = [pyscipopt.quicksum(entry * part for entry, part in zip(row, delta, strict=True) if entry) for row in rows]
    lead = (b2[label] - b2[1 - label] + a[on] @ z[on]) / scale + moved[0]
    for centre, weight, shift in zip(z[unstable], a[unstable] / scale, moved[1:], strict=True):
        output = program.addVar(ub=centre + reach)
        program.addCons(output >= centre + shift)
        if weight < 0:
            active = program.addVar(vtype="B")
            program.addCons(output <= (centre + reach) * active)
            program.addCons(output <= centre + shift + (reach - centre) * (1 - active))
        lead += weight * output
    program.addCons(lead <= 0)
    program.addCons(pyscipopt.quicksum(part * part for part in delta) <= square)
    program.setObjective(square)
    start = time.process_time()
    program.optimize()
    spent = time.process_time() - start
    return max(program.getDualbound(), 0) ** 0.5, program.getPrimalbound() ** 0.5, spent


def measure(name: str, model: nn.Module, x: NDArray, y: NDArray, peer_points: int = 0) -> None:
    lower, upper = bracket(model, x, y)
    ours, peer = seconds(lambda: bracket(model, x, y)) / len(x), "| |"
    if peer_points:
        times = []
        for point in np.random.default_rng(0).choice(np.flatnonzero(upper > 0), peer_points, replace=False):
            least, most, spent = scip_bracket(model, x[point], y[point], 1.05 * upper[point])  # as from a good attack
            if least > upper[point] * (1 + SCIP_TOLERANCE) or most < lower[point] * (1 - SCIP_TOLERANCE):
                raise AssertionError(f"{name}: SCIP has [{least}, {most}], and we [{lower[point]}, {upper[point]}]")
            times.append(spent)
        over = "over " * (max(times) >= 0.99 * SCIP_SECONDS)
        peer = f"{over}{1e3 * np.mean(times):,.0f} | {over}{np.mean(times) / ours:,.0f}x |"
    print(f"| {name} | {np.sum(upper <= lower * CLOSED)} of {len(x)} | {1e3 * ours:.3f} | {peer}", flush=True)


def trained(
    data: Points, recipe: codim.Recipe, adversary: codim.Adversary | None = None, classes: int = 2
) -> nn.Module:
    torch.manual_seed(0)
    model = codim.shallow_network(data[0].shape[1], 100, classes)
    codim.train(model, *data, recipe, adversary)
    return model


def recipe_of(optimizer: Literal["adam", "sgd"]) -> codim.Recipe:
    return codim.Recipe(optimizer, schedule="step" if optimizer == "sgd" else "constant")


def circles(codimension: int, optimizer: Literal["adam", "sgd"], peer_points: int = 0) -> None:
    manifold, rng = codim.Circles(codimension), np.random.default_rng(0)
    model = trained(manifold.sample(1000, rng), recipe_of(optimizer))
    measure(f"Circles, {optimizer}, codimension {codimension}", model, *manifold.sample(1000, rng), peer_points)


def planes(codimension: int, optimizer: Literal["adam", "sgd"], cover: float = 1, peer_points: int = 0) -> None:
    manifold = codim.Planes(codimension)
    model = trained(manifold.grid(cover), recipe_of(optimizer), codim.Adversary("cleverhans"))
    name = f"Planes, {optimizer}, codimension {codimension}, {cover:g}-cover"
    measure(name, model, *manifold.cell_centres(cover), peer_points)


def mnist(name: str, adversary: codim.Adversary | None) -> None:
    data = codim.read_mnist(os.environ["CODIM_MNIST_DIR"])
    images = data.x_train.reshape(-1, 784), data.y_train
    model = trained(images, codim.Recipe(learning_rate=1e-3, epochs=5), adversary, 10)
    measure(f"MNIST, 784 → 100 → 10, {name}", model, data.x_test[:500].reshape(-1, 784), data.y_test[:500])


def main() -> None:
    one_core()
    print("\n| Network | Closed | codim (ms a point) | SCIP (ms a point) | Ratio |\n|---|---|---|---|---|")
    for codimension in (1, 10, 100, 500):
        circles(codimension, "adam", peer_points=3)
        planes(codimension, "adam", peer_points=3)
    circles(100, "sgd")
    planes(500, "sgd")
    planes(100, "adam", cover=0.25)
    mnist("natural", None)
    mnist("trained against L2 PGD at ε = 1", codim.Adversary("pgd", steps=10, step_size=0.25))


if __name__ == "__main__":
    main()
