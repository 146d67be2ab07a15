import copy
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

import codim
from codim.datasets.dataset import Dataset
from codim.datasets.synthetic import planes, spheres
from codim.errors import UserError
from codim.models.external.weights import load_weights
from codim.runtime import seeded_torch, select_device
from codim.training import checkpoint
from codim.training.learners import Shuffled
from codim.training.loop import epochs, retrain, training_status

CIRCLES = spheres(1, 9, 40)


def network(inputs=10, *, general=False):
    """Wrapping hides the shape that the fast paths look for."""
    with seeded_torch(0):
        model = codim.shallow_network(inputs, 16)
    return nn.Sequential(model) if general else model


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("weight_decay", [0.0, 0.01])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_training_is_a_plain_torch_loop(optimizer, weight_decay, general):
    ours, plain = network(general=general).double(), network().double()
    x, y = torch.from_numpy(CIRCLES.x_train).double(), torch.from_numpy(CIRCLES.y_train)
    losses = codim.train(ours, x, y, codim.Recipe(optimizer, 0.03, "step", 105, 80, weight_decay=weight_decay))
    stepper = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]
    stepper = stepper(plain.parameters(), 0.03, weight_decay=weight_decay)
    schedule = torch.optim.lr_scheduler.StepLR(stepper, 100, 0.1)
    for _ in range(105):
        stepper.zero_grad()
        loss = nn.functional.cross_entropy(plain(x), y)
        loss.backward()
        stepper.step()
        schedule.step()
    torch.testing.assert_close(flat(ours), flat(plain), atol=1e-5, rtol=0)
    assert losses[-1] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("rule", ["pgd", "cleverhans", "sign"])
def test_fast_adversarial_training_is_the_general_one(rule):
    data, recipe = planes(8, 3.0), codim.Recipe(epochs=3, batch_size=32, ramp=0.5)
    fast, general = network().double(), network(general=True).double()
    for model in (fast, general):
        codim.train(model, data.x_train, data.y_train, recipe, codim.Adversary(rule))
    torch.testing.assert_close(flat(fast), flat(general), atol=1e-5, rtol=0)


def test_training_through_cleverhans_matches_until_its_gradient_underflows():
    data, recipe, trained = planes(8, 3.0), codim.Recipe("sgd", 0.01, epochs=3), []
    for backend in ("codim", "cleverhans"):
        trained.append(network())
        codim.train(trained[-1], data.x_train, data.y_train, recipe, codim.Adversary(backend=backend))
    torch.testing.assert_close(*map(flat, trained), atol=1e-4, rtol=0)


def test_a_sound_adversary_teaches_the_margin():
    data, accuracy = planes(8, 1.0), {}
    for name, adversary in (("natural", None), ("robust", codim.Adversary("pgd"))):
        model = network()
        codim.train(model, data.x_train, data.y_train, codim.Recipe(epochs=100), adversary)
        found = codim.bim(model, data.x_test, data.y_test, 0.85, 2)
        accuracy[name] = np.mean(codim.predict(model, found) == data.y_test)
    assert accuracy["natural"] < 0.9 < accuracy["robust"]


@pytest.mark.parametrize("general", [False, True])
def test_resuming_gives_the_same_weights(general, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    x, y, saved = torch.from_numpy(CIRCLES.x_train), torch.from_numpy(CIRCLES.y_train), tmp_path / "run.h5"
    plan = codim.Recipe(schedule="linear", epochs=5, batch_size=32, ramp=0.9), codim.Adversary(steps=3)
    whole, resumed = network(general=general), network(general=general)
    losses = codim.train(whole, x, y, *plan)
    interrupted = epochs(network(general=general), Shuffled(x, y), *plan, checkpoint=saved)
    for _ in range(3):
        next(interrupted)
    nn.init.zeros_(next(resumed.parameters()))  # only the checkpoint can bring it back
    assert codim.train(resumed, x, y, *plan, checkpoint=saved) == losses
    assert torch.equal(flat(resumed), flat(whole))
    assert not saved.exists()


@pytest.mark.parametrize(
    "other",
    [
        {"seed": 1},
        {"y": 1 - CIRCLES.y_train},
        {"x": CIRCLES.x_train[::-1]},
        {"loss": lambda model, x, y, _: model(x).sum()},
        {"model": nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 2))},
    ],
    ids=lambda other: next(iter(other)),
)
def test_another_runs_checkpoint_is_refused_and_kept(other, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    saved, recipe = tmp_path / "run.h5", codim.Recipe(epochs=5)
    batches = Shuffled(torch.from_numpy(CIRCLES.x_train), torch.from_numpy(CIRCLES.y_train))
    list(islice(epochs(network(), batches, recipe, checkpoint=saved), 3))
    before, same = saved.read_bytes(), {"model": network(), "x": CIRCLES.x_train, "y": CIRCLES.y_train}
    with pytest.raises(UserError, match="belongs to a run with other"):
        codim.train(**same | other, recipe=recipe, checkpoint=saved)
    assert saved.read_bytes() == before


def test_max_steps_ends_inside_an_epoch():
    sizes = []

    def loss(model, x, y, strength):
        sizes.append(len(x))
        return model(x).square().mean()

    codim.train(network(), CIRCLES.x_train, CIRCLES.y_train, codim.Recipe(batch_size=30, max_steps=4), loss=loss)
    assert sizes == [30, 30, 20, 30]


def test_training_leaves_the_process_as_it_was():
    state = torch.get_rng_state()
    codim.train(network(), CIRCLES.x_train, CIRCLES.y_train, codim.Recipe(epochs=1))
    assert torch.equal(state, torch.get_rng_state())
    assert np.finfo(np.float32).tiny / np.float32(2) > 0


def test_divergence_and_collapse_are_named():
    def status(adversary=None, **recipe):
        return next(retrain(network(), CIRCLES, seed=0, recipe=partial(codim.Recipe, **recipe), adversary=adversary))[
            "status"
        ]

    assert status(epochs=100) == "ok"
    assert status(optimizer="sgd", learning_rate=1e30, epochs=5) == "diverged"
    assert status(partial(codim.Adversary, "pgd"), optimizer="sgd", learning_rate=1e30, epochs=5) == "diverged"
    constant = network()
    nn.init.zeros_(constant[2].weight)
    assert training_status(constant, CIRCLES) == {"status": "collapsed", "train_accuracy": 0.5}
    lopsided = Dataset(CIRCLES.x_train, np.arange(80) // 76, CIRCLES.x_test, CIRCLES.y_test)
    assert training_status(constant, lopsided)["status"] == "collapsed"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_without_a_gpu():
    assert select_device("auto").type == "cpu"
    with pytest.raises(UserError, match="no CUDA GPU"):
        select_device("cuda")


def test_madrys_network_is_the_textbook_one(tmp_path):
    textbook = nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Linear(1024, 10)),
    )
    torch.save({f"module.{name}": value for name, value in textbook.state_dict().items()}, tmp_path / "own.pt")
    ours, x = codim.madry_network(), torch.rand(3, 1, 28, 28)
    load_weights(ours, tmp_path / "own.pt")
    torch.testing.assert_close(ours(x), textbook(x))


class Custom:
    loaded = False

    def __init__(self):
        self.state = 1

    def __setstate__(self, state):
        Custom.loaded = True


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Custom(), "could run code"),
        ({"epoch": 3}, "plain state dict"),
        (network(3).state_dict(), "does not fit"),
    ],
)
def test_bad_weights_are_refused(content, message, tmp_path):
    model = network()
    before = copy.deepcopy(model)
    torch.save(content, tmp_path / "bad.pt")
    with pytest.raises(UserError, match=message):
        load_weights(model, tmp_path / "bad.pt")
    assert not Custom.loaded
    assert torch.equal(flat(model), flat(before))
