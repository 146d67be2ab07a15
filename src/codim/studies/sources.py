"""What a study is of: its checked options, its files and models by their contents, and the name that follows."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple
from uuid import uuid4

from codim.cache.digests import Module, Source, closure, digest_of, file_of, file_source, module_in
from codim.config import load_config
from codim.config.study import Given, Study
from codim.errors import UserError
from codim.intake.files import files_in, idx_files
from codim.models.external import MODEL_SUFFIXES, is_model_file
from codim.plan.artifact import Artifact, call
from codim.plan.costs import Cost


def validate_options(name: str | None, options: dict[str, Any], *, flags: bool) -> Study:
    name = name or "unnamed"
    try:
        return load_config({"studies": {name: options}}).studies[name]
    except UserError as error:

        def spell(found: re.Match[str]) -> str:
            key = {"[key]": "name", "models": "model" if flags else "models"}.get(found[1], found[1])
            return f"--{key.replace('_', '-')}" if flags else key

        prefix = f"config key studies.{name}"
        message = re.sub(re.escape(prefix) + r"\.(\[key]|\w+)(\.\d+\b)*", spell, str(error))
        raise UserError(message.replace(f"{prefix}: ", "").replace(".[key]", "'s name")) from None


LARGEST_FILE_BYTES = 4 * 10**9
ANSWER = "\nbuilt: "  # the model may print too


class Built(NamedTuple):
    """The facts that `codim.studies.inspection` found on loading a model and asking it."""

    state: str | None  # the fingerprint of the parts that show, unless its file is all there is to it
    trainable: bool
    files: list[str]  # those that it imports or reads
    answers: str | None  # their digest, if it could be asked
    identity: str  # it names the cached results, and is new in each run unless the model is `identified`
    identified: bool


@dataclass(frozen=True)
class ModelSource:
    """A user's model. The processes of one run share `built` through the environment variable `variable`."""

    model: Source
    weights: Source | None
    built: Built
    variable: str

    @cached_property
    def _whole(self) -> Source:
        """The model with all that it imports, reads and builds."""
        if not self.built.state:
            return self.model
        files = map(Path, [*self.model.files, *self.built.files])
        return Source.of(self.model.place, files, self.model.sha256 + self.built.state)

    @property
    def digest(self) -> str:
        """The digest in a report's name. It leaves out the answers, which depend on the options and on the machine."""
        return digest_of([self._whole.sha256, self.weights and self.weights.sha256])

    @property
    def for_jobs(self) -> Source:
        return Source(self.model.place, digest_of([self._whole.sha256, self.built.identity]), self._whole.files)


@dataclass(frozen=True)
class Sources:
    """A study's data and models. `intake` is the cached file of the rows."""

    data: Source
    test: Source | None
    intake: Artifact
    models: dict[str, ModelSource]

    @classmethod
    def of(cls, study: Study, handed_over: Mapping[str, str] | None = None) -> Sources:
        """Build and ask each model, unless an earlier process of this run has `handed_over` what it found."""
        data, test = input_source(study.data), input_source(study.test) if study.test else None
        read = call("codim.intake.reading:read_data", data=data, test=test, **study.reading)
        cost = Cost(study.threads, 4000, seconds=2200 * min(study.threads, 2))  # two hours: its size is unknown
        intake = Artifact("intake", "study", {"read": read}, cost=cost)
        models: dict[str, ModelSource] = {}
        for names in batched(study.given, os.process_cpu_count() or 1, strict=False):
            with ExitStack() as stack:
                builders = [_Builder(study.given[name], study, intake, handed_over or {}, stack) for name in names]
                models |= {name: builder.result() for name, builder in zip(names, builders, strict=True)}
        if study.harden and not any(each.built.trainable for each in models.values()):
            raise UserError("harden fine-tunes torch models, and none of these models is one.")
        return cls(data, test, intake, models)

    @property
    def rows_digest(self) -> str:
        return digest_of([self.data.sha256, self.test and self.test.sha256])

    def hand_over(self) -> dict[str, str]:
        """The environment in which Snakemake and its cluster jobs take the models' identities from this process.

        It names files, since a model may import more modules than a variable can list.
        """
        folder = Path(".snakemake/jobs").absolute()  # the workflow clears its old files
        folder.mkdir(parents=True, exist_ok=True)
        environment = {}
        for each in self.models.values():
            (record := folder / f"model.{uuid4().hex}.json").write_text(json.dumps(each.built._asdict()))
            environment[each.variable] = str(record)
        return environment


class _Builder:
    """Builds a model in a process of its own, since two may have modules of the same name. It ends with `stack`."""

    def __init__(
        self, given: Given, study: Study, intake: Artifact, handed_over: Mapping[str, str], stack: ExitStack
    ) -> None:
        self.given, self.model = given, _model_source(given.model)
        self.weights = weights = input_source(given.weights) if given.weights else None
        if weights and is_model_file(self.model.place):
            raise UserError(f"weights need a model given as module:function, and {given.model} holds its own.")
        key = [self.model.place, self.model.sha256, weights and weights.sha256, intake.name, study.points]
        self.variable = f"CODIM_BUILT_{digest_of([key, study.threads])}"
        self.record = handed_over.get(self.variable)
        if not self.record:
            request = {"place": self.model, "weights": weights, "intake": intake.path, "points": study.points}
            request["reading"] = intake.settings["read"]["with"]
            self.process = stack.enter_context(_builder_process(request, study.threads))

    def result(self) -> ModelSource:
        if self.record:
            answer = Path(self.record).read_text()
        else:
            printed, errors = self.process.communicate()
            _, answered, answer = printed.rpartition(ANSWER)
            if self.process.returncode or not answered:
                raise UserError(answer if answered else f"building {self.given.model} crashed: {errors[-2000:]}")
        return ModelSource(self.model, self.weights, Built(**json.JSONDecoder().raw_decode(answer)[0]), self.variable)


@contextmanager
def _builder_process(request: dict[str, Any], threads: int) -> Iterator[subprocess.Popen[str]]:
    command, pipe = [sys.executable, "-P", "-m", "codim.studies.inspection"], subprocess.PIPE
    as_in_its_job = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    with TemporaryFile("w+") as file:
        json.dump(request, file, default=lambda source: source.place)
        file.seek(0)
        with subprocess.Popen(
            command, stdin=file, stdout=pipe, stderr=pipe, env=os.environ | as_in_its_job, errors="replace"
        ) as process:
            try:
                yield process
            finally:
                process.kill()  # native code would not heed Ctrl-C


def input_source(path: Path) -> Source:
    """Identify a study's data, model or weights by the files that are read."""
    return file_source(path, _input_files)


def _input_files(path: Path) -> dict[Path, str]:
    files = files_in(path)
    if large := [file for file in files if file.stat().st_size > LARGEST_FILE_BYTES]:
        raise UserError(f"{large[0]} is larger than a study's limit of {LARGEST_FILE_BYTES / 1e9:g} GB")
    if path.is_file() or idx_files(path):
        return dict.fromkeys(files, "")
    # An image's folder is its label, and its name is its row's.
    return {file: file.relative_to(path).as_posix() for file in files}


def _model_source(model: str) -> Source:
    """Identify a model. A function's place is `folder/module:function`, with the folder to import it from."""
    if is_model_file(model):
        return input_source(Path(model))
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


FOLDER = "figures/studies"
KEY_FILE, SUMMARY_FILE, JSON_FILE = "inputs.sha256", "summary.txt", "summary.json"


def contents(study: Study, rows: str, models: Mapping[str, str], trainable: Collection[str]) -> list[str]:
    """A line for each thing that a report is of, from the digests of its `rows` and of its `models`."""
    hardened = [f"{digest_of([models[name], study.hardening])}  hardened" for name in trainable if study.harden]
    judged = [f"{digest}  model" for digest in models.values()] if models else [f"{rows}  networks"]
    return [f"{rows}  data", *judged, *hardened]


def contents_of(study: Study, sources: Sources) -> list[str]:
    digests = {name: each.digest for name, each in sources.models.items()}
    return contents(
        study, sources.rows_digest, digests, [name for name in digests if sources.models[name].built.trainable]
    )


def subject_of(study: Study, sources: Sources) -> dict[str, Any]:
    """The origin that a report's ledger records, so that the command can tell this study's report from an older one."""
    identities = [each.built.identity for each in sources.models.values()]
    return {"subject": digest_of([contents_of(study, sources), identities, options_of(study)])}


def options_of(study: Study) -> dict[str, Any]:
    """The options that shape the report, with its files by their names alone."""
    options = study.model_dump(mode="json", exclude={"threads", "model", "weights", "models"})
    models = [
        [name, " with ".join(Path(part).name for part in (given.model, given.weights) if part)]
        for name, given in study.given.items()
    ]
    return options | {"data": study.data.name, "test": study.test and study.test.name, "models": models}


def default_name(study: Study, held: list[str]) -> str:
    """Name a study by its data and a digest of anything that changes the report."""
    stem = re.sub(r"[^\w-]+", "-", study.data.absolute().stem).strip("-")[:60] or "study"
    options = options_of(study) | {"data": None, "test": None, "models": list(study.given)}
    return f"{stem}-{digest_of([held, options])[:8]}"


def check_name_is_free(name: str, held: list[str]) -> None:
    """Refuse a name that another study holds. A report may gain models, but never lose one, nor its data."""
    record = Path(FOLDER, name, KEY_FILE)
    if record.exists() and not set(record.read_text().splitlines()) <= set(held):
        raise UserError(
            f"the name {name} is held by a study of other data, or with a model that this one lacks or that has "
            f"changed. Choose another name, or delete {record.parent}."
        )
