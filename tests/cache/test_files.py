"""A figure or page replaces only what codim can prove it wrote."""

import pytest

from codim.cache import files
from codim.cache.files import Ledger
from codim.errors import UserError


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / f"fig1.{suffix}" for suffix in ("pdf", "png", "csv")]


def publish(paths, version, dropped=()):
    Ledger(paths[0]).publish(version, {path: f"{path.suffix} {version}".encode() for path in paths}, dropped)


@pytest.mark.parametrize("published_before", [False, True])
@pytest.mark.parametrize("own", range(3))
def test_a_users_file_stops_everything(paths, own, published_before):
    if published_before:
        publish(paths, "old")
    paths[own].write_text("mine")
    before = {path: path.read_bytes() for path in paths if path.exists()}
    with pytest.raises(UserError, match=f"will not replace {paths[own]},"):
        publish(paths, "new")
    assert {path: path.read_bytes() for path in paths if path.exists()} == before


def test_a_link_is_the_users(paths):
    paths[0].symlink_to("elsewhere.pdf")
    with pytest.raises(UserError, match="will not replace"):
        publish(paths, "new")


def test_a_marked_figure_without_a_ledger_is_kept(paths):
    contents = ["%PDF (codim:0123456789ab)", "picture", "table"]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    with pytest.raises(UserError, match="Move or delete it"):
        publish(paths, "new")
    assert [path.read_text() for path in paths] == contents


def test_of_dropped_files_only_codims_own_go(paths):
    publish(paths, "old")
    paths[2].write_text("edited")
    publish(paths[:1], "new", paths[1:])
    assert [path.exists() for path in paths] == [True, False, True]


def test_an_interrupted_write_is_out_of_date_and_can_be_finished(paths, monkeypatch):
    publish(paths, "old")
    whole = files.atomically
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(files, "atomically", lambda path: 1 / 0 if path == paths[0] else whole(path))
        publish(paths, "new")
    assert Ledger(paths[0]).digest is None
    publish(paths, "third")
    assert (Ledger(paths[0]).digest, paths[1].read_text()) == ("third", ".png third")
