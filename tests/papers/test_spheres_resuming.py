"""Interrupted training on the spheres ends as undisturbed training does."""

import os
import signal
import time
from itertools import islice

import h5py
import pytest
from project import Project

from codim.config import Config
from codim.errors import UserError
from codim.papers.spheres.data import SphereStream, attack_starts
from codim.papers.spheres.networks import QuadraticNetwork, relu_network
from codim.papers.spheres.training import train_online
from codim.runtime import seeded_torch
from codim.targets import catalogue_of
from codim.training import checkpoint

RECIPE = {"outer_radius": 1.3, "snapshots": [10_000, 20_000, 40_000], "batch_size": 2500, "learning_rate": 0.01}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    return tmp_path / "run[0].checkpoint"


def snapshots(architecture, saved=None, **changes):
    with seeded_torch(0):
        model = architecture(10, 8)
    for facts in train_online(model, attack_starts(10, 1.3, 2), seed=0, checkpoint=saved, **RECIPE | changes):
        yield facts, model.training, [value.numpy().tobytes() for value in model.state_dict().values()]


@pytest.mark.parametrize("architecture", [relu_network, QuadraticNetwork])
@pytest.mark.parametrize(("stops", "epochs_left"), [([1], 4), ([2], 3), ([3], 1), ([2, 3, 1], 1), ([None], 0)])
def test_a_resumed_run_gives_every_snapshot_bit_for_bit(architecture, stops, epochs_left, saved, monkeypatch):
    whole = list(snapshots(architecture))
    for stop in stops:
        assert list(islice(snapshots(architecture, saved), stop)) == whole[:stop]
    drawn, draw = [], SphereStream.epoch
    monkeypatch.setattr(SphereStream, "epoch", lambda *arguments: drawn.append(1) or draw(*arguments))
    assert list(snapshots(architecture, saved)) == whole
    assert len(drawn) == 1 + epochs_left  # the loop first draws an example
    checkpoint.remove_checkpoint(saved)
    assert not list(saved.parent.iterdir())


def test_other_settings_and_a_lost_snapshot_are_named(saved):
    whole = list(snapshots(relu_network, saved))
    with pytest.raises(UserError, match="other data"):
        list(snapshots(relu_network, saved, training_set=1000))
    saved.with_name(f"{saved.name}.epoch2").unlink()
    with pytest.raises(UserError, match=r"epoch2\. Delete it"):
        list(snapshots(relu_network, saved))
    saved.unlink()
    assert list(snapshots(relu_network, saved)) == whole


def test_prune_keeps_only_a_needed_models_snapshots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    catalogue = catalogue_of(Config())
    needed = next(name for stage, name in catalogue.artifacts if stage == "train")
    unused = ["old-0123456789ab.seed0.checkpoint.epoch7", ".old-0123456789ab.seed0.checkpoint.epoch8.partial"]
    (folder := tmp_path / "data/models").mkdir(parents=True)
    for name in (f"{needed}.seed0.checkpoint.epoch7", *unused):
        (folder / name).touch()
    assert {path.name for path in catalogue.unused()} == set(unused)


@pytest.mark.slow
def test_a_killed_job_resumes(tmp_path):
    spheres = {"dimension": 10, "hidden_units": 8, "relu_points": 100_000, "snapshots": [10_000], "batch_size": 50}
    config = {"figures": ["spheres_slices"], "device": "cpu", "spheres": spheres | {"other_dimensions": []}}
    whole, killed = Project(tmp_path / "whole", config), Project(tmp_path / "killed", config)
    killed.change_module("training/checkpoint.py", "SAVE_INTERVAL = 0")
    process = killed.start("models", "--cores", 1, start_new_session=True)
    while not any(killed.folder.glob("data/models/*.checkpoint")):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    killed.run("--unlock")
    assert "resuming after epoch" in killed.run("models", "--cores", 1)
    whole.run("models", "--cores", 1)
    (resumed,), (undisturbed,) = (project.folder.glob("data/models/*") for project in (killed, whole))
    with h5py.File(resumed) as file:
        assert len(file) == 3
    assert resumed.read_bytes() == undisturbed.read_bytes()
