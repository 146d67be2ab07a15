"""`python -m codim.studies.built MODEL [WEIGHTS]` builds a user's model, and prints what it really consists of."""

import gc
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from codim.errors import UserError
from codim.fingerprints import visible_fingerprint
from codim.models.estimator_files import READERS, read_estimator
from codim.models.formats import is_model_file
from codim.plan.digest import code_from, named_in
from codim.studies.sources import ANSWER
from codim.watch import Watch, is_users


def built(place: str, weights: str | None) -> dict[str, Any]:
    """The fingerprint, whether it is a torch module, and the files that the model imports or reads."""
    load, watch = _loader(place, weights), Watch()
    watch.follow_files()
    with watch.imports():
        state = visible_fingerprint(model := load())
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    users = {name: Path(file) for name, file in files.items() if isinstance(file, str) and is_users(file)}
    if is_model_file(place):  # a library unpickles it, and so imports the user's classes unwatched
        ran = [name for name, file in users.items() if file.suffix == ".py"]
    else:
        ran = [place.rpartition("/")[2].partition(":")[0], *(name for name in users if users[name] in watch.sources)]
    modules = code_from(ran).values()  # some may load only in `forward`
    named = [Path(source.place) for each in modules if is_users(str(each.file)) for source in named_in(each)]
    later = [*(module.file for module in modules), *named]
    return {
        "state": state,
        "torch": "torch" in sys.modules and _is_trainable(model),
        "files": [str(file) for file in dict.fromkeys([*later, *watch.sources, *sorted(watch.read)])],
    }


def _loader(place: str, weights: str | None) -> Callable[[], Any]:
    """Every run of a study waits for this process, and torch's import would be most of an estimator's time."""
    if place.lower().endswith(tuple(READERS)):
        return partial(read_estimator, Path(place))
    from codim.models.user_model import load_model

    return partial(load_model, place, weights)


def _is_trainable(model: Any) -> bool:
    from codim.models.suited import is_trainable

    return is_trainable(model)


if __name__ == "__main__":
    sys.path.append(str(Path.cwd()))
    try:
        print(ANSWER + json.dumps(built(sys.argv[1], sys.argv[2] if sys.argv[2:] else None)))
    except UserError as error:
        print(f"{ANSWER}{error}", end="")
        sys.exit(1)
    gc.freeze()  # collecting the libraries' modules at exit would take a fifth of the time
