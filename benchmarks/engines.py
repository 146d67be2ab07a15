"""Each engine beside the best plain torch or NumPy, on one core: `python benchmarks/engines.py [PART ...]`.

An engine stays only if it is 1.5 times as fast on work that the product does. The parts `convolution` and `search` need
MNIST's folder in CODIM_MNIST_DIR. The searches of networks and trees are timed in network_radii.py and trees.py.
"""

import copy
import sys
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from exact_radius import chunked_numpy
from neighbors import flat_mnist
from numpy.typing import NDArray
from peers import plain_training
from timing import Work, one_core, seconds
from torch import Tensor, nn

import codim
from codim.certify.linear import linear_radii
from codim.datasets.synthetic import planes, spheres
from codim.engines.stack import labeller
from codim.models.classifier import Network


def row(engine: str, workload: str, ours: Work, **peers: Work) -> None:
    """The sides take turns, so that both meet the same load. The first turn warms them up."""
    turns = [[seconds(work) for work in (ours, *peers.values())] for _ in range(4)]
    mine, *theirs = np.min(turns[1:], axis=0)
    ratios = ", ".join(f"{time / mine:.1f}x {name}" for time, name in sorted(zip(theirs, peers, strict=True)))
    print(f"| {engine} | {workload} | {float(f'{1e3 * mine:.3g}'):g} | {ratios} |", flush=True)


def without_row_space(work: Work) -> None:
    with patch("codim.engines.row_space.pays_off", lambda *_: False):
        work()


def circles(codimension: int, layers: int, activation: str) -> tuple[nn.Sequential, Tensor, Tensor]:
    data = spheres(1, codimension, 1000)
    torch.manual_seed(0)
    model = codim.dense_network(1 + codimension, layers, 100, activation)
    return model, torch.from_numpy(data.x_train), torch.from_numpy(data.y_train)


def torch_bim(
    model: nn.Module, x: Tensor, y: Tensor, eps: float, l2: bool, steps: int = 30, sign: bool = False
) -> None:
    delta = torch.zeros_like(x)
    for _ in range(steps):
        point = (x + delta).requires_grad_()
        (slope,) = torch.autograd.grad(nn.functional.cross_entropy(model(point), y), point)
        if l2:
            delta = delta.add_(slope.sign_() if sign else nn.functional.normalize(slope), alpha=0.05).renorm_(2, 0, eps)
        else:
            delta = delta.add_(slope.sign_(), alpha=0.05).clamp_(-eps, eps).add_(x).clamp_(0, 1).sub_(x)


def numpy_passes(arrays: list[NDArray], tanh: bool, x: NDArray, y: NDArray) -> tuple[list[NDArray], list[NDArray]]:
    """Each layer's input, and the loss's gradient in its product."""
    inputs = [x]
    for weight, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
        out = inputs[-1] @ weight.T
        out += bias
        inputs.append(np.tanh(out, out=out) if tanh else np.maximum(out, 0, out=out))
    logits = arrays[-2] @ inputs[-1].T + arrays[-1][:, None]
    shares = np.exp(logits - logits.max(0))
    shares /= shares.sum(0)
    shares[y, np.arange(len(y))] -= 1
    slopes = [shares.T / len(y)]
    for weight, out in zip(arrays[-2:0:-2], inputs[:0:-1], strict=True):
        slopes.insert(0, slopes[0] @ weight)
        slopes[0] *= 1 - out * out if tanh else out > 0
    return inputs, slopes


def numpy_bim(model: nn.Sequential, x: NDArray, y: NDArray, eps: float, sign: bool = False) -> None:
    arrays, delta = [each.detach().numpy() for each in model.parameters()], np.zeros_like(x)
    for _ in range(30):
        slope = numpy_passes(arrays, type(model[1]) is nn.Tanh, x + delta, y)[1][0] @ arrays[0]
        slope = np.sign(slope) if sign else slope
        slope *= 0.05 if sign else 0.05 / np.sqrt(np.einsum("ij,ij->i", slope, slope) + 1e-30)[:, None]
        delta += slope
        delta *= eps / np.sqrt(np.einsum("ij,ij->i", delta, delta)).clip(eps)[:, None]


def numpy_training(model: nn.Sequential, x: NDArray, y: NDArray, epochs: int) -> None:
    """Adam on one flat vector of the weights, less those of columns that are always zero."""
    arrays, used, rng = [each.detach().numpy() for each in model.parameters()], x.any(0), np.random.default_rng(0)
    arrays[0], x = arrays[0][:, used], np.ascontiguousarray(x[:, used])
    flat = np.concatenate(arrays, axis=None)
    parts = np.split(flat, np.cumsum([each.size for each in arrays[:-1]]))
    arrays = [part.reshape(each.shape) for part, each in zip(parts, arrays, strict=True)]
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    batches = (rows for _ in range(epochs) for rows in np.split(rng.permutation(len(x)), range(128, len(x), 128)))
    for step, rows in enumerate(batches, 1):
        layers = zip(*numpy_passes(arrays, type(model[1]) is nn.Tanh, x[rows], y[rows]), strict=True)
        slope = np.concatenate([each for given, back in layers for each in (back.T @ given, back.sum(0))], axis=None)
        mean += 0.1 * (slope - mean)
        square += 0.001 * (slope * slope - square)
        flat -= 0.1 / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)


def updates() -> None:
    def fresh(train: Callable[..., object], model: nn.Module, *arguments: object, **options: object) -> Work:
        return lambda: train(copy.deepcopy(model), *arguments, **options)

    for layers, activation in (1, "relu"), (1, "tanh"), (2, "relu"), (3, "relu"), (3, "tanh"):
        for codimension in 1, 500:
            model, x, y = circles(codimension, layers, activation)
            row(
                "`shallow_update`" if (layers, activation) == (1, "relu") else "`stack_update`",
                f"320 updates on Circles, {layers} × 100 {activation}, codimension {codimension}",
                fresh(codim.train, model, x, y, codim.Recipe(epochs=20)),
                torch=fresh(plain_training, model, x, y, epochs=20, batch=128, rate=0.1),
                NumPy=fresh(numpy_training, model, x.numpy(), y.numpy(), 20),
            )


def attacks() -> None:
    for layers, activation, count in (1, "relu", 128), (1, "relu", 2000), (1, "tanh", 400), (2, "relu", 128):
        for codimension in 1, 500:
            model, x, y = circles(codimension, layers, activation)
            codim.train(model, x, y, codim.Recipe(epochs=50))
            x, y = x[:: len(x) // count][:count].clone(), y[:: len(x) // count][:count].clone()
            ours = partial(codim.bim, model.requires_grad_(False), x, y, 1.0, 2, step_size=0.05)
            shallow = (layers, activation) == (1, "relu")
            row(
                "`row_space`" if shallow else "`stack_ascent`",
                f"BIM on {count} points of Circles, {layers} × 100 {activation}, codimension {codimension}",
                ours,
                torch=partial(torch_bim, model, x, y, 1.0, l2=True),
                NumPy=partial(numpy_bim, model, x.numpy(), y.numpy(), 1.0),
                **({"stack": partial(without_row_space, ours)} if shallow else {}),
            )
    data, model = planes(1, 1.0), codim.shallow_network(3)
    codim.train(model, data.x_train, data.y_train)
    x, y = torch.tensor(data.x_train[::3][:128]), torch.tensor(data.y_train[::3][:128])
    opponent = codim.Adversary("sign").against(Network(model.requires_grad_(False)), x)
    row(
        "`stack_ascent`",
        "The sign adversary on 128 points of Planes, codimension 1",
        partial(opponent.perturb, x, y, opponent.draw(np.random.default_rng(0), x), 1.0),
        torch=partial(torch_bim, model, x, y, 1.0, l2=True, sign=True),
        NumPy=partial(numpy_bim, model, x.numpy(), y.numpy(), 1.0, sign=True),
    )


def convolution() -> None:
    points, labels, x, y = map(torch.from_numpy, flat_mnist())
    torch.manual_seed(0)
    model, x = codim.madry_network(), x.view(-1, 1, 28, 28)[:200]
    # The engine skips inactive units, of which a longer training leaves more.
    recipe = codim.Recipe("adam", 1e-3, batch_size=50, max_steps=200, ramp=0.25)
    adversary = codim.Adversary("pgd", 0.3, "inf", 5, 0.1)
    codim.train(model, points.view(-1, 1, 28, 28), labels, recipe, adversary, bounds=(0, 1))
    model.requires_grad_(False)
    ours = partial(codim.bim, model, x[:50], y[:50], 0.3, steps=10, step_size=0.05, bounds=(0, 1))
    plain = partial(torch_bim, model, x[:50], y[:50], 0.3, l2=False, steps=10)
    row("`convolution`", "10 steps of BIM on 50 images, Madry's network", ours, torch=plain)
    ours = partial(labeller(Network(model), x), x)
    row("`convolution`", "Labels of 200 images", ours, torch=lambda: [model(part).argmax(1) for part in x.split(50)])


def numpy_halfspaces(normals: NDArray, offsets: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """L∞ distances (m,) to half-spaces (m, d) within a box, by Newton's method on all at once."""
    weights, room = np.abs(normals), np.where(normals > 0, high, -low)
    times, rows = np.zeros(len(offsets)), np.arange(len(offsets))
    while len(rows):
        short = offsets[rows] - np.einsum("ij,ij->i", weights, np.minimum(room, times[rows, None]))
        rates, going = np.einsum("ij,ij->i", weights, room > times[rows, None]), short > 1e-12
        times[rows[going]] += np.divide(short, rates, out=np.full(len(rows), np.inf), where=rates > 0)[going]
        rows, weights, room = (each[going & (rates > 0)] for each in (rows, weights, room))
    return times


def numpy_most_promising(points: NDArray, x: NDArray, low: NDArray, high: NDArray, _: float, *search: NDArray) -> int:
    """Raises the lowest floors by one guard at a time, until the least has met all the guards."""
    guards, floors, used, cutoff = search
    targets = np.flatnonzero(floors < cutoff)
    while len(targets):
        if used[best := targets[floors[targets].argmin()]] == len(guards):
            return int(best)
        lowest = targets[np.argpartition(floors[targets], min(63, len(targets) - 1))[:64]]
        lowest = lowest[used[lowest] < len(guards)]
        to, away = points[lowest] - x, points[guards[used[lowest]]] - x
        normals = to - away
        distances = numpy_halfspaces(normals, np.einsum("ij,ij->i", normals, to + away) / 2, low, high)
        floors[lowest], used[lowest] = np.maximum(floors[lowest], distances), used[lowest] + 1
        targets = targets[floors[targets] < cutoff]
    return -1


def numpy_linear(w: NDArray, x: NDArray, y: NDArray) -> NDArray:
    """L∞ radii in [0, 1]. It gives no witnesses and no allowance for rounding."""
    radii = np.empty(len(x))
    for rows in np.array_split(np.arange(len(x)), len(x) // 8):
        normals, each = (w - w[y[rows], None]).reshape(-1, x.shape[1]), x[rows].repeat(len(w), 0)
        distances = numpy_halfspaces(normals, -np.einsum("ij,ij->i", normals, each), -each, 1 - each)
        radii[rows] = np.where(np.arange(len(w)) == y[rows, None], np.inf, distances.reshape(-1, len(w))).min(1)
    return radii


def search() -> None:
    def nearest(workload: str, engine: str, points: NDArray, labels: NDArray, x: NDArray) -> None:
        ours, plain = (
            lambda: codim.NearestNeighbor(points, labels).predict(x),
            partial(chunked_numpy, points, labels, x),
        )
        row(engine, f"1-NN, {len(x)} points against {len(points)} of {workload}", ours, NumPy=plain)

    for name, data in ("Circles", spheres(1, 1, 1000)), ("Planes", planes(1, 0.25)):
        nearest(name, "`tree`", data.x_train, data.y_train, data.x_test)
    points, labels, x, y = flat_mnist()
    nearest("MNIST", "`screen`, `scan`", points, labels, x[:2000])
    noisy = np.clip(x[:2000] + 0.3 * np.sign(np.random.default_rng(0).random((2000, 784), np.float32) - 0.5), 0, 1)
    nearest("MNIST, with noise of ±0.3", "`screen`, `scan`", points, labels, noisy)

    few, classes = torch.from_numpy(points[:1000]), labels[:1000]
    row(
        "`linf`",
        "L∞ separation of the classes of 1000 images",
        lambda: codim.class_separation(few, classes, "inf"),
        torch=lambda: [torch.cdist(few[classes < c], few[classes == c], torch.inf).min(1) for c in range(1, 10)],
    )

    neighbors = codim.NearestNeighbor(points[:10_000], labels[:10_000])
    radii = partial(codim.exact_radius, neighbors, x[:20], y[:20], "inf", (0, 1))
    plain = patch("codim.certify.nearest.most_promising", numpy_most_promising)(lambda: radii())
    np.testing.assert_allclose(plain().radius, radii().radius, rtol=1e-6)
    row("`most_promising`", "1-NN's L∞ radii of 20 images, against 10,000", radii, NumPy=plain)

    w = np.linalg.lstsq(points[:5000].astype(float), np.eye(10)[labels[:5000]], rcond=1e-2)[0].T
    x, y = x[:1000].astype(float), y[:1000]
    ours, plain = partial(linear_radii, w, np.zeros(10), x, y, np.inf, 0, 1), partial(numpy_linear, w, x, y)
    np.testing.assert_allclose(plain(), ours()[1], atol=1e-9)
    row("`nearest_error`", "A linear model's L∞ radii of 1000 images in [0, 1]", ours, NumPy=plain)


if __name__ == "__main__":
    one_core()
    parts = {part.__name__: part for part in (updates, attacks, convolution, search)}
    print("| Engine | Workload | codim (ms) | Times as fast as |\n|---|---|---|---|")
    for name in sys.argv[1:] or parts:
        parts[name]()
