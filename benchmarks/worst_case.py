"""`codim.worst_case` beside standard AutoAttack, on Madry's network and MNIST under L∞.

Needs the `bench` extra, and MNIST's folder in CODIM_MNIST_DIR.
"""

import argparse
import os
import time
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from pyautoattack import AutoAttack

import codim
from codim.models.weights import load_weights
from codim.runtime import select_device

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--weights", required=True, help="a state dict of codim.madry_network")
parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
parser.add_argument("--images", type=int, default=200, help="how many of the first test images to attack")
parser.add_argument("--eps", type=float, default=0.3)
arguments = parser.parse_args()

torch.set_flush_denormal(True)
device, eps = select_device(arguments.device), arguments.eps
model = codim.madry_network()
load_weights(model, arguments.weights)
model.to(device).eval().requires_grad_(False)
mnist = codim.read_mnist(os.environ["CODIM_MNIST_DIR"])
x, y = (torch.from_numpy(part[: arguments.images]).to(device) for part in (mnist.x_test, mnist.y_test))


def ours() -> NDArray:
    found = codim.worst_case(model, x, y, [eps], "inf", bounds=(0, 1))
    return np.where((found.distance <= eps)[:, None, None, None], found.witness, x.cpu().numpy())


def theirs() -> NDArray:
    attack = AutoAttack(model, norm="Linf", eps=eps, version="standard", device=device, seed=0)
    return attack.run_standard_evaluation(x, y, batch_size=len(x))[0].cpu().numpy()


def judged(attack: Callable[[], NDArray]) -> tuple[NDArray, float]:
    """Which images survive the attack, by one check for both, and its seconds."""
    start = time.perf_counter()
    points = attack()
    seconds = time.perf_counter() - start
    assert np.abs(points - x.cpu().numpy()).max() <= eps + 1e-6 and 0 <= points.min() <= points.max() <= 1
    return codim.predict(model, points) == y.cpu().numpy(), seconds


codim.bim(model, x, y, eps, steps=2)  # so that neither pays for loading the kernels
results = {"codim": judged(ours), "AutoAttack": judged(theirs)}
print(f"{device}, {torch.get_num_threads()} threads, {len(x)} images, ε = {eps}")
print("| attack | robust accuracy | fooled by it alone | seconds |\n|---|---|---|---|")
for (name, (survived, seconds)), (other, _) in zip(results.items(), reversed(results.values()), strict=True):
    print(f"| {name} | {survived.mean():.1%} | {(other & ~survived).sum()} | {seconds:.1f} |")
