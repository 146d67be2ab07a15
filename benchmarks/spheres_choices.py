"""Short runs of the ReLU network under choices that the paper's summary leaves open.

`python benchmarks/spheres_choices.py` takes about 7 core-minutes. Its seed is not that of the figures.
"""

import copy

import numpy as np
import torch
from timing import one_core
from torch import nn
from torch.optim.swa_utils import update_bn

from codim.attacks.manifold import manifold_attack
from codim.models.classifier import Network, fuse_batch_norm
from codim.papers.spheres.data import EPOCH_POINTS, SphereStream
from codim.papers.spheres.measures import count_errors
from codim.papers.spheres.networks import relu_network
from codim.papers.spheres.training import SphereLearner
from codim.training.loop import epochs
from codim.training.recipe import Recipe

OUTER_RADIUS, SEED, SNAPSHOTS = 1.3, 1, (10_000, 500_000)
TESTED, ENOUGH_ERRORS, ATTACKED = 200_000, 50, 100
STATISTICS = {"running": None, "4 × 5,000": (4, 5000), "400 × 50": (400, 50)}  # batches that they are recomputed on


def measured(model: nn.Module, stream: SphereStream, batches: tuple[int, int] | None) -> str:
    model, rng = copy.deepcopy(model), np.random.default_rng(SEED)
    if batches:
        update_bn((stream.draw(batches[1], rng) for _ in range(batches[0])), model)
    network = fuse_batch_norm(Network(model))
    counts = [
        count_errors(network, stream.dimension, radius, label, TESTED, ENOUGH_ERRORS, rng)
        for label, radius in enumerate((1, OUTER_RADIUS))
    ]
    rates = " | ".join(f"{errors / tested:.1e}" if errors else f"0 in {tested:,}" for errors, tested in counts)
    return f"{rates} | {manifold_attack(model, *stream.draw(ATTACKED, rng)).found.float().mean():.0%}"


def compare(dimension: int, weights: str) -> None:
    torch.manual_seed(SEED)
    model, stream = relu_network(dimension, 1000, weights), SphereStream(dimension, OUTER_RADIUS, torch.device("cpu"))
    recipe = Recipe(learning_rate=1e-4, epochs=max(SNAPSHOTS) // EPOCH_POINTS, batch_size=50)
    for epoch, _ in enumerate(epochs(model, stream, recipe, seed=SEED, learner=SphereLearner(model)), 1):
        if (points := epoch * EPOCH_POINTS) in SNAPSHOTS:
            for name in STATISTICS if weights == "pytorch" else ["4 × 5,000"]:
                found = measured(model, stream, STATISTICS[name])
                print(f"| {dimension} | {weights} | {name} | {points:,} | {found} |", flush=True)


if __name__ == "__main__":
    one_core()
    print("| n | Initial weights | Statistics | Training points | Inner error | Outer error | Attack's success |")
    print("|---" * 7 + "|")
    for dimension in 500, 50:
        for weights in "pytorch", "glorot", "he", "normal":
            compare(dimension, weights)
