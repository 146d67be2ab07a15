"""Today's readers open, whole, the files in 0.2.0/, which commit 8a07baf wrote. Plain h5py says what is in them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import codim
from codim.cache import store
from codim.datasets.description import Description, read_dataset
from codim.jobs.evaluation import accuracy_under_attack
from codim.jobs.job import Job
from codim.jobs.trial import nearest_neighbor, trials
from codim.runtime import seeded_torch

FILES = Path(__file__).parent / "0.2.0"


def arrays_in(group, read):
    found = read(group)
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            found |= {f"{name}/{key}": value for key, value in arrays_in(item, read).items()}
    return found


@pytest.mark.parametrize("name", ["dataset", "study", "model", "adversarial", "evaluation", "checkpoint"])
def test_every_array_is_read(name):
    with h5py.File(FILES / f"{name}.h5") as plain, store.open_file(Path(plain.filename), plain.attrs["kind"]) as ours:
        names = []
        plain.visit(names.append)
        expected = {each: plain[each][...] for each in names if isinstance(plain[each], h5py.Dataset)}
        np.testing.assert_equal(arrays_in(ours, store.read_arrays), expected)
    assert store.wrote(FILES / f"{name}.h5")


def test_the_stored_networks_and_examples_give_the_stored_table():
    inputs = {"dataset": FILES / "dataset.h5", "networks": FILES / "model.h5"}
    sizes = {"call": "codim.models.shallow:shallow_network", "with": {"inputs": 3}}
    job = Job(Path("unused"), inputs, {"architecture": sizes, "classifiers": {}, "seeds": range(20)}, {"device": "cpu"})
    table, checked = store.read_table(FILES / "evaluation.h5"), 0
    with store.open_file(FILES / "adversarial.h5", "adversarial") as examples:
        for trial in trials(job):
            trial.others["nearest_neighbor"] = nearest_neighbor(trial.dataset)
            measured = accuracy_under_attack(trial, examples[trial.name]).table
            assert measured["accuracy"].tolist() == table.loc[table["seed"] == trial.seed, "accuracy"].tolist()
            checked += len(measured)
    torch.set_flush_denormal(False)
    assert checked == len(table) == 12


def test_a_studys_description():
    with h5py.File(FILES / "study.h5") as file:
        stored, found = json.loads(file["description"][()]), Description.read(FILES / "study.h5")
    assert (found.own.offset, found.own.scale) == (stored.pop("centre"), stored.pop("spread"))
    assert {key: getattr(found, key) for key in stored} == stored


def test_a_checkpoint_that_names_no_data_ends_in_the_weights_that_it_holds(tmp_path):
    data = read_dataset(FILES / "study.h5")
    with seeded_torch(0):
        model = codim.shallow_network(2, 4)
    saved = shutil.copy(FILES / "checkpoint.h5", tmp_path)
    losses = codim.train(model, data.x_train, data.y_train, codim.Recipe(epochs=3), checkpoint=saved)
    with h5py.File(FILES / "checkpoint.h5") as file:
        np.testing.assert_allclose(losses, file["losses"], rtol=1e-5)
        np.testing.assert_allclose(model[0].weight.detach(), file["model/0.weight"], atol=1e-5)
