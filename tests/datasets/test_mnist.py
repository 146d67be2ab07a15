import gzip
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from project import Project

import codim
from codim.errors import UserError


@pytest.fixture
def mirrors(tiny_mnist, monkeypatch):
    """Loopback mirrors: one refuses, one sends a web page, two cut the file, and the last is good."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, kind, name = self.path.split("/")
            whole = (tiny_mnist[0] / name).read_bytes()
            body = {"good": whole, "page": b"<html>Sign in</html>"}.get(kind, whole[:30])
            self.send_response(403 if kind == "refusing" else 200)
            self.send_header("Content-Length", str(len(whole if kind == "dropped" else body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        kinds = ("refusing", "page", "cut", "dropped", "good")
        yield [f"http://127.0.0.1:{server.server_port}/{kind}" for kind in kinds]
        server.shutdown()


def test_the_first_good_mirror_is_used(mirrors, tiny_mnist):
    data = codim.read_mnist(mirrors=mirrors, checksums=tiny_mnist[1])
    assert (data.x_train.shape, data.x_train.dtype, data.x_train.max()) == ((300, 1, 28, 28), np.float32, 1)
    np.testing.assert_array_equal(data.x_test[:, 0, :, 10].argmax(1), 4 + 2 * data.y_test)


@pytest.mark.slow
def test_bad_mirrors_leave_nothing_cached(mirrors, tiny_mnist, tmp_path):
    project = Project(tmp_path, {"figures": ["fig13"], "mnist": {"mirrors": mirrors[:-1], "checksums": tiny_mnist[1]}})
    assert "CODIM_MNIST_DIR" in project.run("datasets", "--cores", 1, succeeds=False)
    assert not list(tmp_path.glob("data/datasets/*"))


def test_bad_mirrors_give_the_manual_route(mirrors, tiny_mnist):
    with pytest.raises(UserError, match=r"(?s)403.*checksum.*cut.*t10k-labels-idx1-ubyte.*CODIM_MNIST_DIR"):
        codim.read_mnist(mirrors=mirrors[:-1], checksums=tiny_mnist[1])


@pytest.mark.parametrize(
    "rename", [str, lambda name: name[:-3], lambda name: name[:-3].replace("-idx", ".idx"), str.upper]
)
def test_files_as_people_keep_them(rename, tiny_mnist, tmp_path):
    folder, checksums = tiny_mnist
    for path in folder.iterdir():
        (tmp_path / rename(path.name)).write_bytes(gzip.decompress(path.read_bytes()))
    first, second = (codim.read_mnist(each, checksums=checksums) for each in (folder, tmp_path))
    np.testing.assert_array_equal(first.x_train, second.x_train)


def test_other_data_is_never_taken_for_mnist(tiny_mnist, tmp_path):
    with pytest.raises(UserError, match=r"train-images-idx3-ubyte\.gz: .*checksum"):
        codim.read_mnist(tiny_mnist[0])
    shutil.copytree(tiny_mnist[0], tmp_path / "some", ignore=shutil.ignore_patterns("t10k-l*"))
    with pytest.raises(UserError, match="has no t10k-labels-idx1-ubyte"):
        codim.read_mnist(tmp_path / "some", checksums=tiny_mnist[1])


@pytest.mark.slow
@pytest.mark.skipif("CODIM_MNIST_DIR" not in os.environ, reason="needs real MNIST")
def test_clean_nearest_neighbour_accuracy():
    data = codim.read_mnist(os.environ["CODIM_MNIST_DIR"])
    assert (codim.NearestNeighbor(data.x_train, data.y_train).predict(data.x_test) == data.y_test).sum() == 9691
