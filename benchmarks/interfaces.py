"""Each interface on small and large inputs, on one core: `python benchmarks/interfaces.py [PART...]`.

`attacks`, `learning` and `prediction` stand beside the fastest peer. `radii`, `black_boxes`, `studies` and `commands`
survey the rest, beside the work that each call cannot avoid where that can be timed. `survey` stands for those four.
"""

import sys
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
from commands import run
from peers import cleverhans_pgd, plain_training
from shallow import network
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale
from sklearn.svm import SVC
from timing import Work, header, one_core, report, seconds
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import codim


def forward_flops(model: nn.Module, x: torch.Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


def attack(name: str, label: str, model: nn.Module, shape: tuple[int, ...], norm: float = 2) -> None:
    import foolbox  # the survey runs without the `bench` extra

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
    import foolbox

    for inputs, hidden, classes, points in ((3, 100, 2, 128), (5002, 1000, 10, 2000)):
        model, x = network(inputs, 0, hidden, classes).requires_grad_(False), torch.randn(points, inputs)
        peers = {"Foolbox": lambda model=model, x=x: foolbox.PyTorchModel(model.eval(), (-99, 99), "cpu")(x).argmax(1)}
        task = f"`predict`, {inputs} → {hidden} → {classes}, n = {points}"
        report(task, partial(codim.predict, model, x), peers, forward_flops(model, x))


@cache
def tables() -> dict[str, tuple[pd.DataFrame, np.ndarray]]:
    larger = make_classification(3000, 40, n_informative=10, n_classes=5, class_sep=2, random_state=0)
    found = {"wine, 178 × 13": load_wine(return_X_y=True), "3,000 × 40": larger}
    return {name: (pd.DataFrame(scale(x), dtype=np.float32).add_prefix("x"), y) for name, (x, y) in found.items()}


def trained(x: pd.DataFrame, y: np.ndarray, hidden_layers: int) -> nn.Module:
    torch.manual_seed(0)
    model = codim.dense_network(x.shape[1], hidden_layers=hidden_layers, hidden_units=32, classes=y.max() + 1)
    codim.train(model, x.to_numpy(), y, codim.Recipe(learning_rate=0.01, epochs=10))
    return model


def row(call: str, given: str, ours: float, yardstick: str = "", theirs: float = 0) -> None:
    ratio = f"{ours / theirs:.1f}" if theirs else ""
    print(f"| {call} | {given} | {float(f'{ours:.2g}'):g} | {yardstick} | {ratio} |", flush=True)


def radii() -> None:
    for name, (x, y) in tables().items():
        models = {
            "logistic regression": LogisticRegression().fit(x, y),
            "a forest": RandomForestClassifier(20, max_depth=6, random_state=0).fit(x, y),
            "boosting": HistGradientBoostingClassifier(max_iter=20, max_depth=3, random_state=0).fit(x, y),
            "1-NN": codim.NearestNeighbor(x[1::2].to_numpy(), y[1::2]),
            "one hidden layer": trained(x, y, 1),
        }
        some = slice(0, 50 * (step := len(x) // 100 * 2), step)
        for kind, model in models.items():
            for norm, written in ((2, "L2"), ("inf", "L∞")):
                codim.exact_radius(model, x[:1], y[:1], norm)  # loads the kernels
                ours = seconds(partial(codim.exact_radius, model, x[some], y[some], norm))
                row(f"`exact_radius`, {written}, {kind}", f"50 rows of {name}", ours)
    wide, y = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4000))).add_prefix("x"), np.arange(200) % 2
    model, given = LogisticRegression().fit(wide, y), "a DataFrame, 200 × 4,000"
    own = "the model's `predict`", seconds(partial(model.predict, wide), 2)
    row("`predict`, logistic regression", given, seconds(partial(codim.predict, model, wide), 2), *own)
    row("`exact_radius`, logistic regression", given, seconds(partial(codim.exact_radius, model, wide, y)), *own)


class Timed:
    """A model that gives only labels, and adds up the time that they take."""

    def __init__(self, model: Any) -> None:
        self.model, self.seconds = model, 0.0

    def predict(self, x: Any) -> Any:
        answers = []
        self.seconds += seconds(lambda: answers.append(self.model.predict(x)))
        return answers[0]


def black_boxes() -> None:
    for name, (x, y) in tables().items():
        mixed = x.assign(colour=np.random.default_rng(0).choice(["red", "green", "blue"], len(x)))
        coded = make_column_transformer((OneHotEncoder(), ["colour"]), remainder=StandardScaler())
        some, given = slice(0, 10 * (step := len(x) // 10), step), f"10 rows of {name}"
        for kind, model, points in (
            ("an SVM", SVC(), x.to_numpy()),
            ("a pipeline with categories", make_pipeline(coded, LogisticRegression()), mixed),
        ):
            timed = Timed(model.fit(points[:300], y[:300]))
            ours = seconds(partial(codim.radius_bracket, timed, points[some], y[some], others=points))
            row(f"`radius_bracket`, {kind}", given, ours, "the model's answers", timed.seconds)
        row(
            "`worst_case`, two hidden layers",
            given,
            seconds(partial(codim.worst_case, trained(x, y, 2), x[some], y[some])),
        )


def studies() -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        codim.study(load_wine(return_X_y=True))  # imports Matplotlib's backends
        for name, (x, y) in tables().items():
            options = {
                "": {},
                ", L∞, 10 points": {"norm": "inf", "points": 10},
                ", `harden`, `fail_under`": {"model": trained(x, y, 1), "harden": True, "fail_under": (0.5, 0.5)},
            }
            for kind, chosen in options.items():
                row(f"`codim.study`{kind}", name, seconds(partial(codim.study, x.assign(y=y), "y", **chosen)))


def commands() -> None:
    with TemporaryDirectory() as place, chdir(folder := Path(place)):

        def core_seconds(line: str) -> float:
            return run(folder, *line.split())[1]

        x, y = tables()[name := "3,000 × 40"]
        x.assign(y=y).to_csv("data.csv", index=False)
        models = {"linear": LogisticRegression(), "trees": RandomForestClassifier(20, max_depth=6, random_state=0)}
        files = {key: joblib.dump(model.fit(x, y), f"{key}.joblib")[0] for key, model in models.items()}
        function = "`codim.study`", seconds(partial(codim.study, "data.csv", "y", models=files, name="function"))
        line = f"codim study data.csv --label y --model {' --model '.join(files.values())} --fail-under 0.5:0.1"
        for state in ("cold", "cached"):
            row(f"`codim study`, two models, {state}", name, core_seconds(f"{line} -- --cores 1"), *function)

        core_seconds("codim init .")
        row("`codim status`", "the default config", core_seconds("codim status"))
        for size, codimension, retrainings in (("small", 1, 1), ("large", 200, 5)):
            keys = f"manifold: tori, codim: {codimension}, retrainings: {retrainings}, epochs: 25"
            Path("more.yaml").write_text(f"comparisons: {{{size}: {{{keys}}}}}", encoding="utf-8")
            given = f"{retrainings} × tori of codimension {codimension}"
            line = f"snakemake figures/{size}.pdf --cores 1 --configfile more.yaml"
            row("A comparison's figure", given, core_seconds(line))
            program = f"import codim; codim.load('{size}', configfile='more.yaml', seed=0).examples('bim', 0.5)"
            row("`codim.load`, with examples and imports", given, run(folder, "python", "-c", program)[1])


if __name__ == "__main__":
    one_core()
    peered, surveyed = (attacks, learning, prediction), (radii, black_boxes, studies, commands)
    wanted = {*sys.argv[1:]} or {part.__name__ for part in (*peered, *surveyed)}
    if parts := [part for part in peered if part.__name__ in wanted]:
        header()
        for part in parts:
            part()
    if parts := [part for part in surveyed if {part.__name__, "survey"} & wanted]:
        print("\n| Call | Input | Core-seconds | Yardstick | Times as long |\n|---|---|---|---|---|")
        for part in parts:
            part()
