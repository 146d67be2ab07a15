"""Training on the streamed spheres, the manifold attack, and the measures of both."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from torch import nn

from codim.attacks.manifold import manifold_attack
from codim.config import load_config
from codim.datasets.dataset import Dataset
from codim.errors import UserError
from codim.jobs.trial import Trial
from codim.models.classifier import Network, fuse_batch_norm
from codim.models.problem import predict
from codim.papers.spheres import figures as plan
from codim.papers.spheres.attack import manifold_sweep
from codim.papers.spheres.data import SphereStream, attack_starts
from codim.papers.spheres.measures import boundary_slices, count_errors, errors_on_spheres, principal_half_spaces
from codim.papers.spheres.networks import QuadraticNetwork, relu_network
from codim.papers.spheres.plots import bound_panels, quadratic_panels, relu_panels
from codim.papers.spheres.references import cap_bound, closest_pair, ignorable_input
from codim.papers.spheres.training import train_online
from codim.runtime import seeded_torch

CPU, R = torch.device("cpu"), 1.3
DATA = attack_starts(10, R, 20)
FLAWED = [2.0, *[0.7] * 8, 0.2]  # one axis out of range on each side


def ellipsoid(alphas):
    """A quadratic network with these α, in a turned frame."""
    model = QuadraticNetwork(len(alphas), len(alphas)).requires_grad_(False)
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((len(alphas),) * 2)).Q
    model.hidden.weight.copy_(torch.from_numpy(np.sqrt(alphas)[:, None] * turn))
    model.scale.fill_(3)
    model.bias.fill_(-3)
    return model


def trained(architecture, snapshots, rate=0.01):
    with seeded_torch(0):
        model = architecture(10, 16)
    recipe = {"snapshots": snapshots, "batch_size": 500, "learning_rate": rate}
    return model, list(train_online(model, DATA, seed=0, outer_radius=R, **recipe))


def measured(model):
    trial = Trial(DATA, model)
    examples = manifold_sweep(trial, budgets=[2 * R], steps=100, step_size=0.02)
    counts = {"test_points": 20_000, "final_test_points": 0, "enough_errors": 10**6}
    return errors_on_spheres(trial, examples, outer_radius=R, **counts)


def test_the_stream_is_uniform_on_both_spheres():
    x, y = SphereStream(10, R, CPU).draw(20_000, np.random.default_rng(0))
    assert x.norm(dim=1).numpy() == pytest.approx(np.where(y, R, 1), abs=1e-5)
    assert y.float().mean() == pytest.approx(0.5, abs=0.02)
    assert (x[y == 0] ** 4).mean() == pytest.approx(3 / (10 * 12), rel=0.02)


@pytest.mark.parametrize(("training_set", "distinct"), [(None, 30_000), (2000, 2000)])
def test_only_a_fixed_training_set_repeats(training_set, distinct):
    stream = SphereStream(10, R, CPU, training_set)
    seen = [x for seed in range(3) for x, _ in stream.epoch(500, np.random.default_rng(seed))]
    assert len(np.unique(torch.cat(seen), axis=0)) == distinct


def test_snapshots_do_not_change_training():
    (model, facts), (other, _) = trained(relu_network, [10_000, 30_000]), trained(relu_network, [30_000])
    assert [(fact["training_points"], fact["statistics"], fact["final"]) for fact in facts] == [
        (10_000, "recomputed", False),
        (30_000, "running", True),
        (30_000, "recomputed", True),
    ]
    assert all(map(torch.equal, model.state_dict().values(), other.state_dict().values(), strict=True))
    assert np.mean(predict(model, DATA.x_test) == DATA.y_test) > 0.7


def test_training_ends_at_a_provably_perfect_network():
    model, facts = trained(QuadraticNetwork, [200_000, 400_000], rate=0.03)
    assert [(fact["training_points"], fact["final"]) for fact in facts] == [(200_000, True)]
    assert not manifold_attack(model, DATA.x_test, DATA.y_test, steps=50).found.any()


def test_divergence_is_reported():
    assert [fact["status"] for fact in trained(QuadraticNetwork, [20_000], rate=1e30)[1]] == ["diverged"]


def test_the_ellipsoid_gives_the_networks_logit():
    model = ellipsoid(FLAWED)
    alphas, axes = model.ellipsoid()
    assert alphas == pytest.approx(sorted(FLAWED), abs=1e-6)
    logits = model(torch.from_numpy(DATA.x_test))[:, 0].numpy()
    assert logits == pytest.approx(3 * ((DATA.x_test @ axes) ** 2 @ alphas - 1), abs=1e-5)
    assert model.axes_out_of_range(R) == 2


def test_folding_keeps_the_logits_and_spares_the_model():
    model, x = trained(relu_network, [10_000])[0], torch.from_numpy(DATA.x_test)
    cheap = fuse_batch_norm(Network(model.train())).model
    assert model.training
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert not any(isinstance(layer, nn.BatchNorm1d) for layer in cheap.modules())
    assert torch.allclose(cheap(x), model.eval()(x), atol=1e-4)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_attack_takes_the_shortest_way_to_a_cap(scale):
    cap = nn.Linear(10, 1).requires_grad_(False)
    cap.weight.copy_(scale * torch.eye(10)[0])
    cap.bias.fill_(-scale * 0.5)
    x = torch.from_numpy(DATA.x_test)
    radii = x.norm(dim=1)
    angles = ((x[:, 0] / radii).acos() - (0.5 / radii).acos()).clamp_min(0)
    with torch.no_grad():
        errors = manifold_attack(cap, x, torch.zeros(len(x)))
    assert errors.found.all()
    assert (cap(errors.points) > 0).all()
    assert torch.allclose(errors.points.norm(dim=1), radii, atol=1e-5)
    assert torch.allclose((errors.points - x).norm(dim=1), 2 * radii * (angles / 2).sin(), 4e-3, 1e-3)


def test_the_attack_without_a_gradient_or_without_points():
    constant = ellipsoid([0.0] * 10)
    errors = manifold_attack(constant, DATA.x_test, DATA.y_test, steps=3)
    assert errors.found.tolist() == (DATA.y_test == 1).tolist()
    assert errors.points.numpy() == pytest.approx(DATA.x_test, abs=1e-6)
    assert manifold_attack(constant, DATA.x_test[:0], DATA.y_test[:0]).points.shape == (0, 10)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"x": 0 * DATA.x_test}, "origin"), ({"y": DATA.y_test + 1}, "label 2"), ({"step_size": 0}, "positive")],
)
def test_the_attack_refuses_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        manifold_attack(ellipsoid(FLAWED), **{"x": DATA.x_test, "y": DATA.y_test} | change)


def test_counts_and_attacks_agree_with_the_exact_values():
    measurement = measured(ellipsoid(FLAWED))
    table, points = measurement.table, measurement.per_point
    assert (10 ** table["log10_error_exact"]).to_numpy() == pytest.approx(table["error_rate"], abs=0.01)
    assert (table["n_found"] == 20).all()
    assert (points["distance"] >= points["exact_distance"] - 1e-5).all()
    assert table["looseness"].between(1, 1.05).all()


def test_counting_stops_exactly_at_the_last_error():
    def count(most, enough):
        return count_errors(Network(ellipsoid(FLAWED)), 10, 1.0, 0, most, enough, np.random.default_rng(0))

    errors, tested = count(10**6, 500)
    assert errors == 500
    assert count(10**6, 499)[1] < tested < count(10**6, 501)[1]
    assert count_errors(Network(ellipsoid([9.0] * 10)), 10, 1.0, 0, 5000, 1500, np.random.default_rng(0)) == (
        1500,
        1500,
    )


def test_figures_can_show_a_perfect_network():
    facts = {"training_points": 10_000, "statistics": "", "dimension": 10, "outer_radius": R}
    facts |= {"model": "quadratic", "hidden_units": 10, "variant": "online", "training_set": 0}
    table = measured(ellipsoid([0.8] * 10)).table.assign(**facts)
    assert table[["n_errors", "n_found", "n_out_of_range"]].eq(0).all(axis=None)
    assert (table["log10_error_exact"] == -math.inf).all()
    bound_panels(pd.concat([table, cap_bound(10)], ignore_index=True))
    quadratic_panels(pd.concat([table, ignorable_input(R)], ignore_index=True))
    relu_panels(pd.concat([table, closest_pair(10, 5)], ignore_index=True), dimension=10)


def test_slices_of_an_ellipsoid_reach_its_longest_and_shortest_axes():
    trial = Trial(DATA, ellipsoid(FLAWED))
    table = boundary_slices(trial, outer_radius=R, resolution=61, steps=150, step_size=0.02).table
    outlines = table[(table["kind"] == "boundary") & (table["adversarial_directions"] == 1)]
    radii = np.hypot(outlines["u"], outlines["v"])
    assert radii[outlines["sphere"] == "outer"].max() == pytest.approx(0.2**-0.5, rel=0.01)
    assert radii[outlines["sphere"] == "inner"].min() == pytest.approx(2**-0.5, rel=0.01)
    assert table.loc[table["kind"] == "worst_point", "misclassified"].all()


def test_half_spaces_of_normal_data_have_the_closed_form():
    deviations = np.array([1, 3, 0, 2], np.float32)
    x = 5 + deviations * np.random.default_rng(0).standard_normal((2, 40_000, 4), np.float32)
    y = np.zeros(40_000, np.int64)
    table = principal_half_spaces(Trial(Dataset(x[0], y, x[1], y)), shares=[0.5]).table
    assert table["distance"].to_numpy() == pytest.approx(np.array([3, 2, 1]) / math.sqrt(2 * math.pi), rel=0.04)
    assert table["error_rate"].to_numpy() == pytest.approx(0.5, abs=0.02)
    assert table["radius"].to_numpy() == pytest.approx(math.sqrt(14), rel=0.01)


@pytest.mark.parametrize("bad", [{"batch_size": 64}, {"relu_points": 12_345}, {"outer_radius": 1}])
def test_the_config_names_a_bad_key(bad):
    with pytest.raises(UserError, match=f"spheres.{next(iter(bad))}"):
        load_config({"spheres": bad})


def test_figures_below_the_papers_scale_say_so():
    paper = {"relu_points": 50_000_000, "quadratic_points": 50_000_000, "test_points": 20_000_000}
    paper |= {"training_set_points": 50_000_000, "other_dimension_points": 50_000_000}
    for values, below in (({"mnist": {"training_images": 300}}, True), ({"spheres": paper}, False)):
        for figure in plan.declare(load_config(values)).values():
            assert any(note.startswith("Below the paper's scale") for note in figure.notes) == below


def test_the_reference_run_is_at_the_papers_scale_and_names_its_shorter_networks():
    reference = yaml.safe_load((Path(__file__).parents[2] / "config/reference.yaml").read_text())
    figures = plan.declare(load_config(reference))
    assert {figure.scale for figure in figures.values()} == {"paper"}
    assert "500,000 training points at other n" in " ".join(figures["spheres_relu"].notes)
    assert "2,000,000 training points at other widths" in " ".join(figures["spheres_bound"].notes)
    fits = {
        made.columns["dimension"]: made.inputs["networks"].settings["fit"]
        for made in figures["spheres_relu"].evaluations
    }
    lengths = {dimension: max(fit["with"]["snapshots"]) for dimension, fit in fits.items()}
    assert lengths == {20: 500_000, 50: 50_000_000, 100: 500_000, 200: 500_000, 500: 50_000_000}


@pytest.mark.parametrize(
    ("name", "variance"), [("pytorch", 1 / 1200), ("glorot", 2 / 700), ("he", 2 / 400), ("normal", 1)]
)
def test_the_initial_weights_have_their_schemes_variance(name, variance):
    (evaluation, *_) = plan.declare(load_config({"spheres": {"initialization": name}}))["spheres_slices"].evaluations
    torch.manual_seed(0)
    model = relu_network(**evaluation.settings["architecture"]["with"] | {"dimension": 400, "hidden_units": 300})
    assert model[0].weight.var().item() == pytest.approx(variance, rel=0.03)
