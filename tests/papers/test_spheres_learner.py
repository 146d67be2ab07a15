import copy

import numpy as np
import pytest
import torch

from codim.models.classifier import Network
from codim.papers.spheres.data import SphereStream
from codim.papers.spheres.networks import QuadraticNetwork, relu_network
from codim.papers.spheres.training import SphereLearner, sigmoid_cross_entropy
from codim.training.learners import AutogradLearner
from codim.training.recipe import Recipe


@pytest.mark.parametrize("architecture", [relu_network, QuadraticNetwork])
@pytest.mark.parametrize(("dimension", "units", "batch"), [(7, 13, 5), (40, 33, 50), (3, 1, 8)])
def test_closed_form_steps_are_autograds(architecture, dimension, units, batch):
    torch.manual_seed(dimension)
    ours = architecture(dimension, units).double()
    theirs, rate, rng = copy.deepcopy(ours), 2**-7, np.random.default_rng(0)
    stream = SphereStream(dimension, 1.3, torch.device("cpu"))
    closed = SphereLearner(ours)
    automatic = AutogradLearner(Network(theirs), torch.empty(0), Recipe(learning_rate=rate), sigmoid_cross_entropy)
    for _ in range(30):
        x, y = stream.draw(batch, rng)
        expected = float(automatic.update(x.double(), y, rate, 1.0))
        assert closed.update(x.double(), y, rate, 1.0) == pytest.approx(expected, rel=1e-8)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-7, atol=1e-8)
