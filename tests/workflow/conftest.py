import pytest
from project import Project


@pytest.fixture(scope="session")
def smoke_config(tiny_mnist):
    return {"mnist": {"folder": str(tiny_mnist[0]), "checksums": tiny_mnist[1], "mirrors": []}, "device": "cpu"}


@pytest.fixture(scope="session")
def smoke_project(tmp_path_factory, smoke_config):
    """The whole DAG at smoke scale, built locally. Its users are in the xdist group `smoke`."""
    project = Project(tmp_path_factory.mktemp("smoke") / "with space", smoke_config)
    project.run("--cores", 2, "--configfile", "config/smoke.yaml")
    return project
