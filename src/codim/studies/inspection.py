"""`python -m codim.studies.inspection < REQUEST` builds a user's model, and prints what it consists of and answers."""

import gc
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from codim.cache.digests import code_from, digest_of, files_named_in
from codim.cache.fingerprints import fingerprint, visible_fingerprint
from codim.cache.watch import Watch, is_users
from codim.datasets.dataset import Dataset
from codim.datasets.description import read_dataset
from codim.errors import UserError
from codim.intake.reading import Description, read_data
from codim.models.classifier import Classifier
from codim.models.external import is_model_file
from codim.models.external.adapting import is_trainable
from codim.models.external.loading import load_model
from codim.studies.findings import read_measurements
from codim.studies.measures import adapt_to_dataset, answers_digest, still_holds
from codim.studies.sources import ANSWER

_SELF_CONTAINED = (".pt2", ".json", ".ubj", ".txt")  # others may import code, or have their weights in another file


def inspect_model(place: str, weights: str | None, intake: str, reading: dict[str, Any], points: int) -> dict[str, Any]:
    """Return the fields of `Built`. `intake` is the data's cached file, and `reading` makes the data without it."""
    watch = Watch()
    watch.follow_files()
    with watch.imports():
        model = load_model(place, weights)
    state = None if place.lower().endswith(_SELF_CONTAINED) else visible_fingerprint(model)
    code = _code_files(place, watch)
    answers = identity = None
    torch.set_num_threads(1)
    # A model that can't be asked is not identified. Its job will say why, unless it only lacked a GPU here.
    with suppress(Exception), watch.imports():
        data, description = _rows(Path(intake), reading)
        classifier = adapt_to_dataset(model, data, description, "cpu").classifier
        answers = answers_digest(classifier, data, points)
        if state is None or fingerprint(model):  # only now, since it may open a session when it is first asked
            identity = _valid_identity(digest_of([state, Path(intake).name, answers]), classifier, data)
    used = [file for file in (*watch.sources, *sorted(watch.read)) if is_users(str(file)) and file.is_file()]
    return {
        "state": state,
        "trainable": is_trainable(model),
        "files": [str(file) for file in dict.fromkeys([*code, *used]) if state],
        "answers": answers,
        "identity": identity or uuid4().hex[:12],
        "identified": identity is not None,
    }


def _code_files(place: str, watch: Watch) -> list[Path]:
    """The modules that loading the model ran or that those may import later, and the files that they name."""
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    users = {name: Path(file) for name, file in files.items() if isinstance(file, str) and is_users(file)}
    if is_model_file(place):  # a library unpickles it, and so imports the user's classes unwatched
        ran = [name for name, file in users.items() if file.suffix == ".py"]
    else:
        ran = [place.rpartition("/")[2].partition(":")[0], *(name for name in users if users[name] in watch.sources)]
    modules = code_from(ran).values()
    named = [Path(source.place) for each in modules if is_users(str(each.file)) for source in files_named_in(each)]
    return [*(module.file for module in modules), *named, *watch.sources]


def _rows(intake: Path, reading: dict[str, Any]) -> tuple[Dataset, Description]:
    return (read_dataset(intake), Description.read(intake)) if intake.exists() else read_data(**reading)


def _valid_identity(identity: str, classifier: Classifier, data: Dataset) -> str:
    """The first of a chain of identities whose cached measurements all hold for this model."""
    for path in Path("data/evaluations").glob(f"study-worst-case-{identity}-*.h5"):
        if not still_holds(classifier, data, read_measurements(path)[0]):
            return _valid_identity(digest_of(identity), classifier, data)
    return identity


if __name__ == "__main__":
    sys.path.append(str(Path.cwd()))
    try:
        print(ANSWER + json.dumps(inspect_model(**json.load(sys.stdin))))
    except UserError as error:
        print(f"{ANSWER}{error}", end="")
        sys.exit(1)
    gc.freeze()  # collecting the libraries' modules at exit would take a fifth of the time
