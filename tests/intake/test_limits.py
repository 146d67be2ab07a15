"""Small files that unpack to, or declare, far more than a study takes."""

import gzip
import io
import struct
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy

import codim
from codim.errors import UserError
from codim.intake import delimited as text
from codim.intake import formats
from codim.intake import formats as frames


def assert_refused_in_little_memory(path, message):
    assert formats  # its imports don't count
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            codim.read_data(path)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl.gz", "t.arff.gz"])
@pytest.mark.parametrize(("piece", "message"), [(b"1,", "a line of more than"), (b"1\n", "lines"), (b"\r", "lines")])
def test_endless_text(tmp_path, name, piece, message):
    (tmp_path / name).write_bytes(gzip.compress(b"a,label\n") + gzip.compress(piece * 2**18) * 4000)
    assert_refused_in_little_memory(tmp_path / name, message)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "label" + ",a" * 300_000 + "\n"),
        ("t.jsonl", "".join(f'{{"{row}": 1}}\n' for row in range(20_000))),
    ],
    ids=["header", "keys"],
)
def test_too_many_columns(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr("codim.intake.rows.MOST_VALUES", 10**5)
    (tmp_path / name).write_text(content)
    assert_refused_in_little_memory(tmp_path / name, "features")


def test_the_unpacked_size_and_the_values_in_lists_count(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_BYTES", 10**4)
    monkeypatch.setattr(frames, "MOST_VALUES", 100)
    frame = pd.DataFrame({"a": [[0] * 5000] * 2, "label": 1})
    frame.to_csv(tmp_path / "t.csv.gz")
    frame.to_parquet(tmp_path / "t.parquet")
    assert_refused_in_little_memory(tmp_path / "t.csv.gz", "GB of text")
    assert_refused_in_little_memory(tmp_path / "t.parquet", "10,002 values")


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("y", (1000,), "S22000000", "22,000,000 bytes each"),
        ("y", (1000, 10**5), "f8", "one label for each"),
        ("x", (1000, 2), "S22000000", "must hold numbers"),
    ],
)
def test_arrays_are_refused_for_what_they_declare(tmp_path, name, shape, dtype, message):
    arrays = {"x": np.zeros((1000, 2)), "y": np.zeros(1000)}
    del arrays[name]
    np.savez(tmp_path / "t.npz", **arrays)
    npy.write_array_header_1_0(header := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "t.npz", "a") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(arrays)
        file.create_dataset(name, shape, dtype)
    assert_refused_in_little_memory(tmp_path / "t.npz", message)
    assert_refused_in_little_memory(tmp_path / "t.h5", message)


def test_an_endless_array_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", npy.magic(2, 0) + struct.pack("<I", 2**25) + b" " * 2**25)
        archive.writestr("y.npy", b"")
    assert_refused_in_little_memory(tmp_path / "t.npz", "cannot be read")
