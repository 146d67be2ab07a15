"""The fast path beside the paper's stack, one core each: `python benchmarks/shallow.py [PART ...]`."""

import sys
from collections.abc import Callable
from functools import partial

import torch
from peers import cleverhans_pgd, plain_training
from timing import one_core, seconds
from torch import nn

import codim
from codim.attacks.gradient import perturb
from codim.datasets.synthetic import planes, spheres

CODIMENSIONS = (1, 10, 100, 500)
BUDGETS = [step / 20 for step in range(1, 21)]
Row = tuple[str, float, float]


def network(inputs: int, seed: int = 0, hidden: int = 100, classes: int = 2) -> nn.Sequential:
    torch.manual_seed(seed)
    return codim.shallow_network(inputs, hidden, classes)


def training(codimension: int, *, adversarial: bool, seeds: int = 1, epochs: int = 250) -> Row:
    data = planes(codimension, 1.0) if adversarial else spheres(1, codimension, 1000)
    x, y = torch.from_numpy(data.x_train), torch.from_numpy(data.y_train)
    adversary, attack = (codim.Adversary(), {"eps": 1.0}) if adversarial else (None, {})
    ours = theirs = 0.0
    for seed in range(seeds):
        recipe, first, second = (
            codim.Recipe(epochs=epochs),
            network(x.shape[1], seed),
            network(x.shape[1], seed),
        )
        ours += seconds(partial(codim.train, first, x, y, recipe, adversary, seed=seed))
        theirs += seconds(partial(plain_training, second, x, y, epochs=epochs, batch=128, rate=0.1, **attack))
    return f"codimension {codimension}", ours, theirs


def sweep(codimension: int) -> Row:
    data = spheres(1, codimension, 1000)
    model, x, y = network(codimension + 1), torch.from_numpy(data.x_test), torch.from_numpy(data.y_test)
    codim.train(model, data.x_train, data.y_train)
    ours = seconds(lambda: perturb(model, x, y, BUDGETS, 2, steps=30, step_size=0.05), 3)
    return (
        f"codimension {codimension}",
        ours,
        seconds(lambda: [cleverhans_pgd(model, x, y, e) for e in BUDGETS]),
    )


PARTS: dict[str, Callable[[], list[Row]]] = {
    "adversarial": lambda: [training(codimension, adversarial=True) for codimension in CODIMENSIONS],
    "sweep": lambda: [sweep(codimension) for codimension in CODIMENSIONS],
    "natural": lambda: [training(codimension, adversarial=False, seeds=20) for codimension in CODIMENSIONS],
}

if __name__ == "__main__":
    training(100, adversarial=True, epochs=1)  # loads the compiled kernels
    one_core()
    for part in sys.argv[1:] or PARTS:
        rows = PARTS[part]()
        rows.append(("sum", sum(row[1] for row in rows), sum(row[2] for row in rows)))
        print(f"\n| {part} | codim (s) | peer (s) | ratio |\n|---|---|---|---|")
        for name, ours, theirs in rows:
            print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f}x |", flush=True)
