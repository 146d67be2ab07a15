import numpy as np
import pytest
import torch
from torch import nn

import codim
from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.user_model import adapt_model

X = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
BUILDER = "import torch\ndef build(): return torch.nn.Linear(4, 3)\ndef broken(): return 3\n"


class Custom:
    def __reduce__(self):
        return print, ("code ran",)


def logits_of(model, x):
    return Network(model).scores(x)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))


def exported(model, folder, dynamic=True):
    shapes = [{0: torch.export.Dim("batch")}] if dynamic else None
    torch.export.save(torch.export.export(model, (torch.tensor(X),), dynamic_shapes=shapes), folder / "net.pt2")
    return folder / "net.pt2"


def test_an_export_has_the_eager_gradients(tmp_path):
    eager, y = network().eval(), np.arange(9) % 3
    loaded = adapt_model(codim.load_model(exported(eager, tmp_path)), X, 3)
    np.testing.assert_allclose(codim.bim(loaded, X, y, 1, 2), codim.bim(eager, X, y, 1, 2), atol=1e-5)
    ours, theirs = (codim.worst_case(model, X, y, [1], effort=0.02).distance for model in (loaded, eager))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_a_static_batch_is_refused(tmp_path):
    with pytest.raises(UserError, match="fixed batch of 9"):
        codim.load_model(exported(network().eval(), tmp_path, dynamic=False))


@pytest.mark.parametrize("left_out", [1, 3], ids=["dropout", "batch norm"])
def test_an_export_in_training_mode_is_refused(tmp_path, left_out):
    model = network()
    del model[left_out]
    with pytest.raises(UserError, match="training mode"):
        adapt_model(codim.load_model(exported(model, tmp_path)), X, 3)


def test_a_function_gets_its_weights_and_a_pickle_never_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_net.py").write_text(BUILDER)
    trained, weights = nn.Linear(4, 3), tmp_path / "weights.pt"
    torch.save(trained.state_dict(), weights)
    assert torch.equal(codim.load_model("my_net:build", weights).weight, trained.weight)
    with pytest.raises(UserError, match="returned a int"):
        codim.load_model("my_net:broken")
    for path in (weights, tmp_path / "pickled.pt2"):
        torch.save({"weight": Custom()}, path)
    with pytest.raises(UserError, match=r"could run code.*state_dict"):
        codim.load_model("my_net:build", weights)
    with pytest.raises(UserError, match=r"not a torch\.export file"):
        codim.load_model(tmp_path / "pickled.pt2")
    assert "code ran" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(5, 3), r"does not take this data.*\(4,\)"),
        (nn.Linear(4, 7), "scores 7 classes, but the data has 3"),
    ],
)
def test_a_model_of_the_wrong_shape_is_refused(model, message):
    with pytest.raises(UserError, match=message):
        adapt_model(model, X, 3)


def test_images_gain_a_channel_or_go_flat_and_keep_their_own_units():
    images, flat = X.reshape(9, 2, 2), nn.Linear(4, 3)
    convolution = nn.Sequential(nn.Conv2d(1, 3, 2), nn.Flatten())
    for model, taken in ((convolution, images[:, None]), (flat, X)):
        assert torch.equal(logits_of(adapt_model(model, images, 3), images), logits_of(model, taken))
    standardised = adapt_model(flat, X, 3, units=([5.0] * 4, [2.0] * 4))
    np.testing.assert_allclose(logits_of(standardised, X), logits_of(flat, 2 * X + 5), atol=1e-6)
