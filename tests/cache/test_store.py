import fcntl
import json
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from codim.cache import store
from codim.datasets.description import read_dataset, write_dataset
from codim.datasets.synthetic import spheres
from codim.errors import UserError

DATA = spheres(1, 2, 300)


@pytest.fixture
def saved(tmp_path):
    with store.create(tmp_path / "circles.h5", "dataset", {"codim": 2}, [7]) as file:
        write_dataset(file, DATA)
    return tmp_path / "circles.h5"


def test_plain_h5py_reads_the_data_and_its_provenance(saved):
    with h5py.File(saved) as file:
        np.testing.assert_array_equal(file["x_train"], DATA.x_train)
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["settings"]) == {"codim": 2}
        assert file.attrs["seeds"].tolist() == [7]
        assert json.loads(file.attrs["versions"])["numpy"] == np.__version__


def test_a_table_comes_back_whole(tmp_path):
    table = pd.DataFrame({"z": ["é<b>", ""], "a": [0.1, np.nan], "n": [1, 2], "flag": [True, False]})
    with store.create(tmp_path / "t.h5", "evaluation", {}) as file:
        store.write_table(file, table)
    pd.testing.assert_frame_equal(store.read_table(tmp_path / "t.h5"), table)


def test_a_locked_input_is_read(saved):
    with saved.open() as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        np.testing.assert_array_equal(read_dataset(saved).y_test, DATA.y_test)


def test_a_job_killed_mid_write_leaves_no_output(tmp_path):
    script = """
import os, pathlib, sys
from codim.cache import store
with store.create(pathlib.Path(sys.argv[1]), "dataset", {}) as file:
    file["x"] = [1]
    file.flush()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out.h5"]).returncode == -9
    assert not (tmp_path / "out.h5").exists()
    assert store.wrote(tmp_path / ".out.h5.partial")


def test_a_failed_write_keeps_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(ZeroDivisionError), store.create(saved, "dataset", {}):
        _ = 1 / 0
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


@pytest.mark.parametrize("fault", ["truncated", "foreign", "newer"])
def test_a_bad_input_is_named(saved, fault):
    if fault == "truncated":
        saved.write_bytes(saved.read_bytes()[:5000])
    else:
        with h5py.File(saved, "w" if fault == "foreign" else "r+") as file:
            file.attrs["format_version"] = 99
    with pytest.raises(UserError, match=r"circles\.h5.*(Delete it|upgrade)"):
        read_dataset(saved)


def test_a_full_disk_is_named_and_leaves_nothing_behind(saved):
    script = """
import pathlib, resource, sys
import numpy as np
from codim.cache import store
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
with store.create(pathlib.Path(sys.argv[1]), "dataset", {}) as file:
    file["x"] = np.zeros(100_000)
"""
    before = saved.read_bytes()
    done = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"no room to write {saved}. Free some space" in done.stderr
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


@pytest.mark.parametrize("options", [{}, {"mode": "r+"}, {"locking": True}, {"locking": False}, {"swmr": True}])
def test_a_file_that_the_user_has_open_is_read(saved, options):
    with h5py.File(saved, **options):
        np.testing.assert_array_equal(read_dataset(saved).y_test, DATA.y_test)


def test_a_file_that_is_merely_absent_is_not_called_damaged(tmp_path):
    with pytest.raises(UserError, match=r"none\.h5 cannot be opened: No such file or directory\.$"):
        read_dataset(tmp_path / "none.h5")


def test_only_the_file_that_codim_wrote_counts_as_its_own(saved):
    copy, link, text, other = (saved.with_name(f"{name}.h5") for name in ("copy", "link", "text", "other"))
    copy.write_bytes(saved.read_bytes())
    link.symlink_to(saved)
    text.write_text("notes")
    with h5py.File(other, "w") as file:
        file.attrs["format"] = [1, 2]
    assert [path for path in saved.parent.iterdir() if store.wrote(path)] == [saved]
