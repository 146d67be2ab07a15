"""A copy of the project in a temporary folder, to edit and to run Snakemake in."""

import os
import py_compile
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
TINY = {
    "retrainings": 2,
    "codimensions": [1],
    "training": {"epochs": 15},
    "evaluation": {"budgets": [0, 0.9]},
}

PLAN = """
import yaml
from codim.config import load_config
from codim.targets import catalogue_of
for made in catalogue_of(load_config(yaml.safe_load(open("config/config.yaml")))).artifacts.values():
    print(made.stage, made.path, made.digest)
"""


class Project:
    """It runs the checkout's own source until that is edited, so that all tests share one set of compiled kernels."""

    def __init__(self, folder, config=TINY):
        self.folder, self.source = folder, ROOT / "src"
        for name in ("workflow", "config", "profiles"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy2(ROOT / "Snakefile", folder)
        self.configure(config)

    def with_own_source(self):
        if self.source != self.folder / "src":
            self.source = shutil.copytree(self.source, self.folder / "src")
        return self

    def with_results_of(self, other):
        """Without Snakemake's own records."""
        for name in ("data", "figures"):
            shutil.copytree(other.folder / name, self.folder / name)
        return self

    def configure(self, config):
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(config))

    def change_module(self, name, line="EDITED = True"):
        """Add a line to one of codim's own modules."""
        with (self.with_own_source().source / "codim" / name).open("a") as file:
            file.write(f"\n{line}\n")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def compile(self, name):
        if name.endswith(".py"):
            py_compile.compile(self.folder / name)

    def start(self, *arguments, **options):
        environment = {**os.environ, "PYTHONPATH": str(self.source), **options.pop("env", {})}
        environment.pop("CODIM_MNIST_DIR", None)
        return subprocess.Popen(
            [sys.executable, "-m", "snakemake", *map(str, arguments)],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run(self, *arguments, succeeds=True, **options):
        process = self.start(*arguments, **options)
        output = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, output[-6000:]
        return output

    def planned(self, *arguments):
        """How many jobs of each rule a dry run lists."""
        return Counter(re.findall(r"^(?:local)?rule (\w+):", self.run("--dry-run", *arguments), re.M))

    def digests(self):
        """The stage, path and digest of each of its files. This takes a third of a dry run's time."""
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        lines = subprocess.check_output([sys.executable, "-c", PLAN], cwd=self.folder, env=environment, text=True)
        return {tuple(line.split()) for line in lines.splitlines()}

    def read(self, name):
        return (self.folder / name).read_bytes()
