"""CUDA against the CPU. These skip where there is no GPU."""

import numpy as np
import pytest
import torch

import codim
from codim.runtime import seeded_torch, select_device
from codim.training import checkpoint
from codim.training.learners import Shuffled
from codim.training.loop import epochs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
RNG = np.random.default_rng(0)
X, Y = RNG.random((70, 1, 28, 28), np.float32), RNG.integers(10, size=70)


def network(device):
    with seeded_torch(0):
        return codim.madry_network().to(select_device(device))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_graphed_training_follows_the_cpu(optimizer):
    recipe = codim.Recipe(optimizer, 0.02 if optimizer == "sgd" else 1e-4, "linear", 4, 16, ramp=0.5)
    adversary = codim.Adversary("pgd", 1.0, 2, 3, 0.5)
    cpu, cuda = (codim.train(network(on), X, Y, recipe, adversary, bounds=(0, 1)) for on in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, rtol=3e-3)
    assert cpu[0] != cpu[-1]


def test_resuming_gives_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    recipe = codim.Recipe("adam", 1e-3, "linear", 4, 16, ramp=0.5)
    adversary = codim.Adversary("pgd", 0.3, "inf", 3, 0.1, precision="auto")
    whole, resumed, options = network("cuda"), network("cuda"), {"checkpoint": tmp_path / "run.h5"}
    codim.train(whole, X, Y, recipe, adversary)
    batches = Shuffled(torch.from_numpy(X).cuda(), torch.from_numpy(Y).cuda())
    interrupted = epochs(network("cuda"), batches, recipe, adversary, **options)
    for _ in range(3):
        next(interrupted)
    codim.train(resumed, X, Y, recipe, adversary, **options)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_attacks_follow_the_cpu():
    cpu, cuda = (codim.pgd(network(on), X, Y, 1.0, 2, steps=3, bounds=(0, 1)) for on in ("cpu", "cuda"))
    assert np.median(np.linalg.norm((cpu - cuda).reshape(len(X), -1), axis=1)) < 1e-3
    asked = [codim.projection_attack(network(on), X[:5], Y[:5], X, 0.3).fooled for on in ("cpu", "cuda")]
    np.testing.assert_array_equal(*asked)


def test_a_users_own_code_runs_at_every_step():
    model, calls = network("cuda"), []
    model.register_forward_hook(lambda layer, *_: calls.append(layer.training))
    codim.train(model, X, Y, codim.Recipe("sgd", 0.01, epochs=8, batch_size=70), codim.Adversary(steps=2), fixed=[0])
    assert sum(calls) >= 8
