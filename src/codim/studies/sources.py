"""Find a study's files and fingerprint their contents."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from codim.config.study import Given, Study
from codim.datasets.folders import files_in
from codim.errors import UserError
from codim.imports import Module, closure, digest_of, file_of, module_in
from codim.models.formats import MODEL_SUFFIXES, is_model_file
from codim.plan.sources import Source

LARGEST_FILE_BYTES = 4 * 10**9
ANSWER = "\nbuilt: "  # the model may print too
_SELF_CONTAINED = (".pt2", ".json", ".ubj", ".txt")  # others may import code, or have their weights in another file


@dataclass(frozen=True)
class ModelSource:
    """`built` is what `codim.studies.built` found on loading it, unless its file is all there is to it."""

    model: Source
    weights: Source | None
    built: dict[str, Any] | None

    @property
    def whole(self) -> Source:
        """The model with all that it imports, reads and builds."""
        if not self.built:
            return self.model
        files = map(Path, [*self.model.files, *self.built["files"]])
        return Source.of(self.model.place, files, self.model.sha256 + (self.built["state"] or ""))

    @property
    def digest(self) -> str:
        return digest_of([self.whole.sha256, self.weights and self.weights.sha256])

    @property
    def trainable(self) -> bool:
        return bool(self.built["torch"]) if self.built else self.model.place.lower().endswith(".pt2")


@dataclass(frozen=True)
class Sources:
    data: Source
    test: Source | None
    models: dict[str, ModelSource]

    @classmethod
    def of(cls, study: Study) -> Sources:
        data, test = file_source(study.data), file_source(study.test) if study.test else None
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            found = pool.map(partial(_loaded, threads=study.threads), study.given.values())
            models = dict(zip(study.given, found, strict=True))
        if study.harden and not any(each.trainable for each in models.values()):
            raise UserError("harden fine-tunes torch models, and none of these models is one.")
        return cls(data, test, models)

    @property
    def rows_digest(self) -> str:
        return digest_of([self.data.sha256, self.test and self.test.sha256])

    @property
    def environment(self) -> dict[str, str]:
        """Through it, the command spares Snakemake from building each model again. Their jobs still check them."""
        return {_variable(m.model, m.weights): json.dumps(m.built) for m in self.models.values() if m.built}


def _loaded(given: Given, threads: int) -> ModelSource:
    """Each model is built in a process of its own, since two may have modules of the same name."""
    model, weights = _model_source(given.model), file_source(given.weights) if given.weights else None
    if weights and is_model_file(model.place):
        raise UserError(f"weights need a model given as module:function, and {given.model} holds its own.")
    if model.place.lower().endswith(_SELF_CONTAINED):
        return ModelSource(model, weights, None)
    if not (answer := os.environ.get(_variable(model, weights))):
        places = [each.place for each in (model, weights) if each]
        command = [sys.executable, "-P", "-m", "codim.studies.built", *places]
        as_in_its_job = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        done = subprocess.run(command, env=os.environ | as_in_its_job, capture_output=True, text=True, check=False)
        _, answered, answer = done.stdout.rpartition(ANSWER)
        if done.returncode:
            raise UserError(answer if answered else f"building {given.model} crashed: {done.stderr[-2000:]}")
    return ModelSource(model, weights, json.loads(answer))


def _variable(model: Source, weights: Source | None) -> str:
    return f"CODIM_BUILT_{digest_of([model.place, model.sha256, weights and weights.sha256])}"


def file_source(path: Path) -> Source:
    path = path.expanduser().absolute()
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"there is no file {path}")
    files = files_in(path) if path.is_dir() else [path]
    if large := [file for file in files if file.stat().st_size > LARGEST_FILE_BYTES]:
        raise UserError(f"{large[0]} is larger than a study's limit of {LARGEST_FILE_BYTES / 1e9:g} GB")
    # An image's folder is its label, and its name is its row's.
    names = [file.relative_to(path).as_posix() for file in files if path.is_dir() and "idx" not in file.name.lower()]
    return Source.of(str(path), files, "\n".join(names))


def _model_source(model: str) -> Source:
    """A function's place is `folder/module:function`, where the folder is the one to import it from."""
    if is_model_file(model):
        return file_source(Path(model))
    module, _, function = model.rpartition(":")
    if not (module and function.isidentifier()):
        raise UserError(
            f"the model {model} is neither module:function nor a file of a kind that codim loads "
            f"({', '.join(MODEL_SUFFIXES)}). A state dict goes in --weights, with --model naming the function that "
            "builds its network."
        )
    own_folder = Path.cwd()
    folders = [own_folder, *map(Path, sys.path)]
    if module.endswith(".py"):
        file = Path(module).expanduser().absolute()
        own_folder, folders, module = file.parent, [file.parent], file.stem
    folder = next((each for each in folders if file_of(each, module)), None)
    if folder is None:
        raise UserError(f"the model's module {module} is neither in {own_folder} nor installed")
    package = "" if folder == own_folder else module.partition(".")[0]

    def find(name: str) -> Module | None:  # of an installed module, only its own package counts
        return module_in(folder, name) if package in ("", name.partition(".")[0]) else None

    files = [each.file for each in closure([module], find, parents=True).values()]
    return Source.of(f"{folder}/{module}:{function}", files, function)
