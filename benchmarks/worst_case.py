"""`codim.worst_case` beside standard AutoAttack and PGD toward each class, on MNIST under L∞.

It needs the `bench` extra, and CODIM_MNIST_DIR. By default it trains a small network with batch norm against PGD.
With `--weights` it attacks Madry's network.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from pyautoattack import AutoAttack
from timing import one_core
from torch import nn

import codim
from codim.models.external.weights import load_weights
from codim.runtime import select_device


def small_network(x: NDArray, y: NDArray) -> nn.Module:
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(*widths, 3, 2, 1), nn.BatchNorm2d(widths[1]), nn.ReLU()) for widths in ((1, 16), (16, 32))]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for points, labels in zip(torch.from_numpy(x).split(100), torch.from_numpy(y).long().split(100), strict=True):
        points = codim.pgd(model, points, labels, 0.1, steps=2, bounds=(0, 1))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
    return model


def targeted_pgd(model: nn.Module, x: torch.Tensor, y: torch.Tensor, eps: float, steps: int = 20) -> NDArray:
    """PGD toward each class in turn, on the points that are not fooled yet. Returns the errors, or else the points."""
    torch.manual_seed(0)
    found = x.clone()
    for target in range(model(x[:1]).shape[1]):
        (rows,) = torch.where((model(found).argmax(1) == y) & (y != target))
        low, high = (x[rows] - eps).clamp_min(0), (x[rows] + eps).clamp_max(1)
        point = low + (high - low) * torch.rand_like(low)
        for step in range(steps + 1):
            logits = model(point.requires_grad_())
            wrong = logits.argmax(1) != y[rows]
            found[rows[wrong]] = point.detach()[wrong]
            (gradient,) = torch.autograd.grad((logits[:, target] - logits.gather(1, y[rows, None])[:, 0]).sum(), point)
            point = (point.detach() + gradient.sign() * eps * (1 - step / steps) / 2).clamp(low, high)
    return found.cpu().numpy()


def main(arguments: argparse.Namespace) -> None:
    one_core()
    device, mnist = select_device(arguments.device), codim.read_mnist(os.environ["CODIM_MNIST_DIR"])
    if arguments.weights:
        load_weights(model := codim.madry_network(), arguments.weights)
    else:
        model = small_network(mnist.x_train[:20_000], mnist.y_train[:20_000])
    model.to(device).eval().requires_grad_(False)
    eps = arguments.eps or (0.3 if arguments.weights else 0.15)
    x, y = (torch.from_numpy(part[: arguments.images]).to(device) for part in (mnist.x_test, mnist.y_test))
    clock = time.process_time if device.type == "cpu" else time.perf_counter

    def ours(budgets: list[float] | None) -> NDArray:
        found = codim.worst_case(model, x, y, budgets, "inf", bounds=(0, 1))
        return np.where((found.distance <= eps)[:, None, None, None], found.witness, x.cpu().numpy())

    def theirs() -> NDArray:
        attack = AutoAttack(model, norm="Linf", eps=eps, version="standard", device=device, seed=0)
        return attack.run_standard_evaluation(x, y, batch_size=len(x))[0].cpu().numpy()

    def judged(attack: Callable[[], NDArray]) -> tuple[NDArray, float]:
        """Which images survive the attack, by one check for all, and its seconds."""
        start = clock()
        points = attack()
        seconds = clock() - start
        assert np.abs(points - x.cpu().numpy()).max() <= eps + 1e-6 and 0 <= points.min() <= points.max() <= 1
        return codim.predict(model, points) == y.cpu().numpy(), seconds

    codim.bim(model, x, y, eps, steps=2)  # so that none pays for loading the kernels
    results = {
        "codim": judged(partial(ours, [eps])),
        "codim, without budgets": judged(partial(ours, None)),
        "PGD toward each class": judged(partial(targeted_pgd, model, x, y, eps)),
        "AutoAttack": judged(theirs),
    }
    survived_all = np.all([survived for survived, _ in results.values()], 0)
    print(f"{device}, one thread, {len(x)} images, ε = {eps}")
    print("| attack | robust accuracy | missed, and fooled by another | seconds |\n|---|---|---|---|")
    for name, (survived, seconds) in results.items():
        print(f"| {name} | {survived.mean():.1%} | {(survived & ~survived_all).sum()} | {seconds:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", help="a state dict of codim.madry_network")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--images", type=int, default=200, help="how many of the first test images to attack")
    parser.add_argument("--eps", type=float, help="by default 0.15, and 0.3 for Madry's network")
    main(parser.parse_args())
