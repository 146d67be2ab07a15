"""The gradient attacks, training and prediction on small and large inputs, beside the fastest peer, on one core."""

import sys
from functools import partial

import foolbox
import torch
from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
from peers import cleverhans_pgd, plain_training
from shallow import network
from timing import Work, header, one_core, report
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import codim


def forward_flops(model: nn.Module, x: torch.Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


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
    task = f"`{name}`, L{'2' if norm == 2 else '∞'}, {label}, n = {len(x)}"
    ours = partial(getattr(codim, name), model, x, y, 1.0, norm, **path)
    in_row_space = norm == 2 and len(model) == 3 and steps > 1  # which needs no such products
    report(task, ours, peers, None if in_row_space else 2 * steps * forward_flops(model, x))


def shallow(name: str, inputs: int, hidden: int, classes: int, points: int, norm: float = 2) -> None:
    attack(name, f"{inputs} → {hidden} → {classes}", network(inputs, 0, hidden, classes), (points, inputs), norm)


def deep(activation: type[nn.Module] = nn.Tanh) -> nn.Sequential:
    return nn.Sequential(nn.Linear(50, 64), activation(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5))


def attacks() -> None:
    for size in ((3, 16, 2, 10), (3, 100, 2, 2000), (10, 4000, 2, 500), (784, 100, 10, 1000), (5002, 100, 2, 500)):
        shallow("bim", *size)
    for method in ("bim", "pgd", "fgsm"):
        shallow(method, 5002, 1000, 10, 200)
    shallow("pgd", 3, 100, 2, 128)
    shallow("fgsm", 3, 100, 2, 128)
    shallow("bim", 3, 100, 2, 128, torch.inf)
    shallow("bim", 784, 100, 10, 1000, torch.inf)
    for points in (1, 5000):
        attack("bim", "two hidden layers", deep(), (points, 50))
    attack("bim", "two hidden layers, ReLU only", deep(nn.ReLU), (5000, 50))
    for points in (1, 64):
        attack("bim", "Madry's network", codim.madry_network(), (points, 1, 28, 28), torch.inf)
    for points in (1, 5000):
        attack("bim", "through autograd (GELU)", deep(nn.GELU), (points, 50))


def training(label: str, make: Work, shape: tuple[int, ...], epochs: int, *, adversarial: bool = False) -> None:
    models = [make(), make()]  # each goes on learning, so that drawing the first weights is not timed
    x, y = torch.randn(512, *shape), torch.randint(models[0][-1].out_features, (512,))
    recipe = codim.Recipe(learning_rate=1e-5, epochs=epochs)
    adversary, against = (codim.Adversary("pgd"), {"eps": 1.0}) if adversarial else (None, {})
    peer = partial(plain_training, models[1], x, y, epochs=epochs, batch=128, rate=1e-5, **against)
    report(
        f"`train`, {'adversarial' if adversarial else 'natural'}, {label}, {4 * epochs} steps",
        partial(codim.train, models[0], x, y, recipe, adversary),
        {"cleverhans" if adversarial else "torch": peer},
        # The first layer needs no gradient in its input.
        None if adversarial else epochs * (3 * forward_flops(models[0], x) - forward_flops(models[0][0], x)),
    )


def learning() -> None:
    small, large = partial(network, 3), partial(network, 5002, 0, 1000, 10)
    training("3 → 100 → 2", small, (3,), 50)
    training("5002 → 1000 → 10", large, (5002,), 4)
    training("two hidden layers", deep, (50,), 50)
    training("Madry's network", codim.madry_network, (1, 28, 28), 2)
    training("3 → 100 → 2", small, (3,), 5, adversarial=True)
    training("5002 → 1000 → 10", large, (5002,), 1, adversarial=True)


def prediction() -> None:
    for inputs, hidden, classes, points in ((3, 100, 2, 128), (5002, 1000, 10, 2000)):
        model, x = network(inputs, 0, hidden, classes).requires_grad_(False), torch.randn(points, inputs)
        peers = {"Foolbox": lambda model=model, x=x: foolbox.PyTorchModel(model.eval(), (-99, 99), "cpu")(x).argmax(1)}
        task = f"`predict`, {inputs} → {hidden} → {classes}, n = {points}"
        report(task, partial(codim.predict, model, x), peers, forward_flops(model, x))


if __name__ == "__main__":
    one_core()
    header()
    for part in sys.argv[1:] or ("attacks", "learning", "prediction"):
        globals()[part]()
