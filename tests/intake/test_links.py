import h5py
import numpy as np
import pytest

import codim
from codim.errors import UserError
from codim.intake.files import files_in

X, Y = np.random.default_rng(0).random((12, 3), np.float32), np.arange(12) % 2


def virtual(file):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("far.h5", "all/x", X.shape)
    file.create_virtual_dataset("x", layout)


@pytest.fixture
def write(tmp_path):
    def write(link):
        with h5py.File(tmp_path / "far.h5", "w") as file:
            file.update({"all/x": X, "all/y": Y})
        with h5py.File(tmp_path / "near.h5", "w") as file:
            file["x"] = h5py.ExternalLink("far.h5", "all/x")
        with h5py.File(tmp_path / "t.h5", "w") as file:
            file.update({"a/values": X, "a/classes": Y, "a/up": h5py.SoftLink("/"), "lost": h5py.SoftLink("/lost")})
            link(file)
            if "train" not in file:
                file["y"] = h5py.SoftLink("/a/classes")
        return tmp_path / "t.h5"

    return write


@pytest.mark.parametrize(
    ("link", "others"),
    [
        (lambda file: file.update(x=h5py.SoftLink("/a/values")), []),
        (lambda file: file.update(x=file["a/values"]), []),
        (lambda file: file.update(train=h5py.ExternalLink("far.h5", "all")), ["far.h5"]),
        (lambda file: file.update(x=h5py.ExternalLink("near.h5", "x")), ["near.h5", "far.h5"]),
        (lambda file: file.update(x=h5py.ExternalLink("/moved/far.h5", "all/x")), ["far.h5"]),
        (virtual, ["far.h5"]),
    ],
    ids=["soft", "hard", "group", "chain", "moved", "virtual"],
)
def test_links_are_followed_and_their_files_are_inputs(write, link, others):
    path = write(link)
    np.testing.assert_equal(vars(codim.read_data(path)[0]), vars(codim.read_data((X, Y))[0]))
    assert [file.name for file in files_in(path)] == ["t.h5", *others]
    if others:
        path.with_name("far.h5").unlink()
        with pytest.raises(UserError, match=r"not there|far.h5, which is not beside it"):
            codim.read_data(path)
