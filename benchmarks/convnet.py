"""One adversarial training step of Madry's network beside cleverhans: `python benchmarks/convnet.py [cuda]`."""

import sys
import time
from collections.abc import Callable

import torch
from peers import plain_training
from torch import nn

import codim
from codim.geometry.threat import Threat
from codim.runtime import select_device
from codim.training.adversary import has_bfloat16
from codim.training.learners import Shuffled
from codim.training.loop import epochs

RECIPES = {"published": (50, 40, 0.01), "default": (50, 5, 0.1)}  # batch, attack steps, their length


def seconds_per_step(epoch: Callable[[], object], steps: int) -> float:
    """The quicker of two epochs, after one to warm up. Each ends by reading a value, which waits for the GPU."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return min(times[1:]) / steps


def compare(device: torch.device, batch: int, attack_steps: int, step_size: float) -> tuple[float, float]:
    steps = 40 if device.type == "cuda" else max(1, 20 // attack_steps)
    x, y = (
        torch.rand(steps * batch, 1, 28, 28, device=device),
        torch.randint(10, (steps * batch,), device=device),
    )
    attack = {"eps": 0.3, "norm": torch.inf, "steps": attack_steps, "step_size": step_size}

    # The peer gets the textbook network and PyTorch's defaults, TensorFloat-32 convolutions included.
    layers = list(codim.madry_network().to(memory_format=torch.contiguous_format))
    layers[1:3], layers[4:6] = layers[2:0:-1], layers[5:3:-1]
    textbook = nn.Sequential(*layers).to(device)

    def peer_epoch() -> float:
        plain_training(textbook, x, y, epochs=1, batch=batch, rate=1e-4, bounds=(0, 1), **attack)
        return textbook[0].bias[0].item()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        theirs = seconds_per_step(peer_epoch, steps)
    recipe, adversary = (
        codim.Recipe(learning_rate=1e-4, batch_size=batch),
        codim.Adversary("pgd", precision="auto", compiled=attack_steps > 5, **attack),
    )
    threat = Threat.around(x, adversary.norm, (0, 1))
    run = epochs(codim.madry_network().to(device), Shuffled(x, y), recipe, adversary, threat=threat)
    return seconds_per_step(lambda: next(run), steps), theirs


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    chosen = select_device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    print(f"{chosen}, {torch.get_num_threads()} threads, bfloat16: {has_bfloat16(chosen)}")
    print("| recipe | codim (ms) | cleverhans (ms) | ratio |\n|---|---|---|---|")
    for name, settings in RECIPES.items():
        ours, theirs = compare(chosen, *settings)
        print(f"| {name} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f}x |", flush=True)
