"""The public functions on small and large inputs, beside the fastest peer, on one core. Needs the `bench` extra."""

from collections.abc import Callable
from functools import partial

import faiss
import foolbox
import numpy as np
import torch
from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
from peers import cleverhans_pgd, plain_training
from shallow import network, seconds
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits
from torch import nn

import codim

Work = Callable[[], object]


def report(task: str, ours: Work, peers: dict[str, Work], floor: Work | None = None) -> None:
    """`floor` is the model's bare forward and backward passes, which no autograd attack can do without."""
    for work in (ours, *peers.values()):  # whoever goes first pays for the allocator's growth
        work()
    mine, times = _quickest(ours), {name: _quickest(work) for name, work in peers.items()}
    peer = min(times, key=times.__getitem__)
    passes = f"{_quickest(floor) / mine:.0%}" if floor else ""
    print(f"| {task} | {1e3 * mine:.3g} | {peer} | {times[peer] / mine:.1f}x | {passes} |", flush=True)


def _quickest(work: Work) -> float:
    first = seconds(work)
    return min(first, seconds(work, 1 if first > 0.5 else 3 if first > 0.05 else 10))


def attack(name: str, label: str, model: nn.Module, shape: tuple[int, ...], norm: float = 2) -> None:
    x, steps = torch.randn(shape), 1 if name == "fgsm" else 30
    y = model.eval().requires_grad_(False)(x).argmax(1)
    path = {} if name == "fgsm" else {"steps": steps, "step_size": 0.05}
    kind = foolbox.attacks.L2PGD if norm == 2 else foolbox.attacks.LinfPGD
    fool = kind(abs_stepsize=path.get("step_size", 1.0), steps=steps, random_start=name == "pgd")
    peers: dict[str, Work] = {
        "cleverhans": partial(cleverhans_pgd, model, x, y, 1.0, norm, random_start=name == "pgd")
        if path
        else partial(fast_gradient_method, model, x, 1.0, norm, y=y),
        "Foolbox": partial(fool.run, foolbox.PyTorchModel(model, (-99, 99), "cpu"), x, y, epsilon=1.0),
    }
    leaf = x.clone().requires_grad_()
    specialised = norm == 2 and len(model) == 3 and steps > 1

    def passes() -> None:
        for _ in range(steps):
            torch.autograd.grad(model(leaf).sum(), leaf)

    task = f"`{name}`, L{'2' if norm == 2 else '∞'}, {label}, n = {len(x)}"
    report(task, partial(getattr(codim, name), model, x, y, 1.0, norm, **path), peers, None if specialised else passes)


def shallow(name: str, inputs: int, hidden: int, classes: int, points: int, norm: float = 2) -> None:
    attack(name, f"{inputs} → {hidden} → {classes}", network(inputs, 0, hidden, classes), (points, inputs), norm)


def training(inputs: int, hidden: int, classes: int, epochs: int, *, adversarial: bool) -> None:
    x, y = torch.randn(512, inputs), torch.randint(classes, (512,))
    make, recipe = partial(network, inputs, 0, hidden, classes), codim.Recipe(learning_rate=1e-3, epochs=epochs)
    adversary, against = (codim.Adversary("pgd"), {"eps": 1.0}) if adversarial else (None, {})
    peer = partial(plain_training, x=x, y=y, epochs=epochs, batch=128, rate=1e-3, **against)
    report(
        f"`train`, {'adversarial' if adversarial else 'natural'}, {inputs} → {hidden} → {classes}, {4 * epochs} steps",
        lambda: codim.train(make(), x, y, recipe, adversary),
        {"cleverhans" if adversarial else "torch": lambda: peer(make())},
    )


def neighbours(label: str, x: np.ndarray, y: np.ndarray) -> None:
    queries = x[:2000] + np.random.default_rng(0).normal(0, 0.01, x[:2000].shape).astype(np.float32)
    peers: dict[str, Work] = {
        "scikit-learn": lambda: KNeighborsClassifier(1).fit(x, y).predict(queries),
        "faiss": lambda: y[faiss.knn(queries, x, 1)[1][:, 0]],
    }
    report(f"`NearestNeighbor`, {label}", lambda: codim.NearestNeighbor(x, y).predict(queries), peers)


if __name__ == "__main__":
    neighbours_in_noise = np.random.default_rng(1).standard_normal((10_000, 200), np.float32), np.arange(10_000) % 10
    codim.train(network(3), torch.randn(4, 3), [0, 1, 0, 1], codim.Recipe(epochs=1))  # loads every thread pool
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print("| Call | codim (ms) | Fastest peer | Ratio | Bare passes |\n|---|---|---|---|---|")
    for size in ((3, 16, 2, 10), (3, 100, 2, 2000), (10, 4000, 2, 500), (784, 100, 10, 1000), (5002, 100, 2, 500)):
        shallow("bim", *size)
    for method in ("bim", "pgd", "fgsm"):
        shallow(method, 5002, 1000, 10, 200)
    shallow("pgd", 3, 100, 2, 128)
    shallow("fgsm", 3, 100, 2, 128)
    shallow("bim", 784, 100, 10, 1000, torch.inf)
    deep = nn.Sequential(nn.Linear(50, 64), nn.Tanh(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5))
    attack("bim", "two hidden layers", deep, (1, 50))
    attack("bim", "two hidden layers", deep, (5000, 50))
    attack("bim", "Madry's network", codim.madry_network(), (32, 1, 28, 28), torch.inf)
    training(3, 100, 2, 50, adversarial=False)
    training(5002, 1000, 10, 2, adversarial=False)
    training(3, 100, 2, 5, adversarial=True)
    training(5002, 1000, 10, 1, adversarial=True)
    neighbours("Planes, codimension 1", *codim.Planes(1).grid(1))
    neighbours("Planes, 0.25-cover, codimension 5000", *codim.Planes(5000).grid(0.25))
    neighbours("10,000 normal points in 200 dimensions", *neighbours_in_noise)
