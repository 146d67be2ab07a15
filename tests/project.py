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


class Project:
    def __init__(self, folder, config=TINY, source=ROOT):
        self.folder = folder
        for name in ("src", "workflow", "config", "profiles"):
            shutil.copytree(source / name, folder / name)
        shutil.copy2(source / "Snakefile", folder)
        self.configure(config)

    def configure(self, config):
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(config))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def compile(self, name):
        if name.endswith(".py"):
            py_compile.compile(self.folder / name)

    def start(self, *arguments, **options):
        environment = {**os.environ, "PYTHONPATH": str(self.folder / "src"), **options.pop("env", {})}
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

    def read(self, name):
        return (self.folder / name).read_bytes()
