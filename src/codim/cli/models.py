"""Read a command's `--model` and `--weights` flags, which repeat."""

import argparse
import re
from pathlib import Path
from typing import Any

from codim.config.study import GIVEN, NAME
from codim.errors import UserError


class Repeated(argparse.Action):
    """Keeps both flags in one list, since their order pairs them."""

    KEY = "model_flags"

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        vars(namespace).setdefault(self.KEY, []).append((self.dest, values))


def model_options(flags: list[tuple[str, str]]) -> dict[str, Any]:
    """The study's `model` and `weights`, or its `models`. Weights go to the model that they name, or the one before."""
    named = [_split(value) for flag, value in flags if flag == "model"]
    models = [(name, {"model": model}) for name, model in named]
    names, before = _names(models), -1
    for flag, value in flags:
        if flag == "model":
            before += 1
            continue
        name, path = _split(value)
        if name and name not in names:
            raise UserError(f"--weights {value}: there is no model named {name}.")
        if not name and before < 0 and len(models) != 1:
            raise UserError(f"--weights {value} must come after the --model that it belongs to.")
        given = models[names.index(name) if name else max(0, before)][1]
        if given.setdefault("weights", path) != path:
            raise UserError(f"--model {given['model']} has two --weights. Repeat --model for each.")
    names = _names(models)  # the weights tell apart the models of one function
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two models have the name {repeated[0]}. Name each, as in --model NAME=MODEL.")
    if names == [GIVEN]:
        return models[0][1]
    return {"models": {name: given for name, (_, given) in zip(names, models, strict=True)}}


def _split(value: str) -> tuple[str | None, str]:
    """Split NAME=VALUE, unless the whole names a file."""
    named = re.fullmatch(f"({NAME})=(.+)", value)
    return (named[1], named[2]) if named and not Path(re.sub(r":\w+$", "", value)).exists() else (None, value)


def _names(models: list[tuple[str | None, dict[str, str]]]) -> list[str]:
    """Name the models. A lone unnamed one is `given`, and several get as much of their paths as tells them apart."""
    unnamed = [given for name, given in models if name is None]
    paths = [Path(given.get("weights") or given["model"].replace(".py:", "/").replace(":", "/")) for given in unnamed]
    derived = [GIVEN]
    for parts_of in (lambda p: [p.stem], lambda p: [p.name], lambda p: p.with_suffix("").parts[-2:], lambda p: p.parts):
        if len(unnamed) > 1:
            derived = [re.sub(r"[^\w.-]+", "-", "-".join(parts_of(path))).strip("-.")[-80:] for path in paths]
        if len(set(derived)) == len(derived):
            break
    return [name or derived.pop(0) for name, _ in models]
