"""Training and the manifold attack beside plain eager loops: `python benchmarks/spheres.py --device cpu`."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import one_core, peak_flops
from torch import Tensor, nn

from codim.attacks.manifold import manifold_attack
from codim.papers.spheres.data import EPOCH_POINTS, SphereStream
from codim.papers.spheres.networks import QuadraticNetwork, relu_network
from codim.papers.spheres.training import SphereLearner, recompute_statistics, sigmoid_cross_entropy
from codim.runtime import select_device
from codim.training.loop import epochs
from codim.training.recipe import Recipe

DIMENSION, OUTER_RADIUS, BATCH, RATE = 500, 1.3, 50, 1e-4
STEPS, STEP_SIZE, ATTACKED = 200, 0.02, 1000


def seconds(work: Callable[[], object], device: torch.device, repeats: int = 2) -> float:
    """The least of several runs, so that warming up does not count: processor time, or a GPU's wall time."""
    clock, times = time.process_time if device.type == "cpu" else time.perf_counter, []
    for _ in range(repeats):
        start = clock()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(clock() - start)
    return min(times)


def plain_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    for _ in range(EPOCH_POINTS // BATCH):
        y = torch.randint(2, (BATCH, 1), device=device).float()
        x = nn.functional.normalize(torch.randn(BATCH, DIMENSION, device=device))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x * (1 + (OUTER_RADIUS - 1) * y)), y).backward()
        optimizer.step()


def plain_attack(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """The same steps, until every point is an error. It does not cut the last one back."""
    radii, sign, points = x.norm(dim=1, keepdim=True), 1 - 2 * y[:, None], x
    for _ in range(STEPS):
        points = points.detach().requires_grad_()
        wrongness = sign * model(points)
        if (wrongness > 0).all():
            break
        (gradient,) = torch.autograd.grad(wrongness.sum(), points)
        with torch.no_grad():
            along = gradient - points * (gradient * points).sum(1, keepdim=True) / radii**2
            moved = radii * nn.functional.normalize(points + STEP_SIZE * nn.functional.normalize(along))
            points = torch.where(wrongness > 0, points, moved)
    return points.detach()


def compare(name: str, architecture: Callable[[int], nn.Module], device: torch.device) -> None:
    torch.manual_seed(0)
    model, stream = architecture(DIMENSION).to(device), SphereStream(DIMENSION, OUTER_RADIUS, device)
    recipe, learner = Recipe("adam", RATE, batch_size=BATCH), SphereLearner(model) if device.type == "cpu" else None
    training = epochs(model, stream, recipe, loss=sigmoid_cross_entropy, learner=learner)
    ours = seconds(partial(next, training), device, 4)
    for kind, options in (("default Adam", {}), ("fused Adam", {"fused": True})):
        peer = architecture(DIMENSION).to(device)
        epoch = partial(plain_epoch, peer, torch.optim.Adam(peer.parameters(), RATE, **options), device)
        report(f"{name}: {EPOCH_POINTS:,} training points, {kind}", ours, seconds(epoch, device))
    if device.type == "cpu":
        # Forward, to the weights, and back through all but the first layer.
        first, *later = (layer.weight.numel() for layer in model.modules() if isinstance(layer, nn.Linear))
        least = 2 * EPOCH_POINTS * (2 * first + 3 * sum(later)) / peak_flops()
        print(f"| {name}: those points' matrix products at the peak rate | {least:.3g} | | |")
    recompute_statistics(model, stream, np.random.default_rng(0))
    x, y = stream.draw(ATTACKED, np.random.default_rng(1))
    attack = partial(manifold_attack, model, x, y, steps=STEPS, step_size=STEP_SIZE)
    plain = partial(plain_attack, model.eval(), x, y)
    distances = " and ".join(f"{(found - x).norm(dim=1).mean():.3f}" for found in (attack().points, plain()))
    task = f"{name}: attack on {ATTACKED:,} points (mean distances {distances})"
    report(task, seconds(attack, device), seconds(plain, device))


def report(task: str, ours: float, theirs: float) -> None:
    print(f"| {task} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    chosen = select_device(parser.parse_args().device)
    one_core()
    print("| Task | codim (s) | plain torch (s) | ratio |\n|---|---|---|---|")
    compare("ReLU", relu_network, chosen)
    compare("Quadratic", QuadraticNetwork, chosen)
