"""Match a model's classes to the labels in the data."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from torch import nn

from codim.datasets.rows import join_names, normalize_name
from codim.errors import UserError

_TRUTHS = {"false": 0.0, "true": 1.0}


def names_in(module: nn.Module, outputs: int) -> list[Any] | None:
    """A network's own class names: `classes_`, or the `id2label` of a Hugging Face model that it is or wraps."""
    if (names := getattr(module, "classes_", None)) is not None:
        if len(names) != outputs:
            raise UserError(f"the model scores {outputs} classes, but its `classes_` lists {len(names)}.")
        return list(names)
    for layer in module.modules():
        labels = getattr(getattr(layer, "config", None), "id2label", None)
        if labels and len(labels) == outputs:
            names = [labels[key] for key in sorted(labels, key=int)]
            return None if all(re.fullmatch(r"LABEL_\d+", str(name)) for name in names) else names
    return None


def places_among(own: Sequence[Any], classes: Sequence[str], *, named: bool) -> tuple[list[int], list[str]]:
    """Where each of the data's `classes` is among the model's `own`, and what to tell the user.

    Names decide. Where the model has none, or one side has only numbers, the order does.
    """
    found = _by_name(own, classes) if named else {}
    if len(found) == len(classes):
        notes = [f"The model knows {len(own):,} classes, and the data holds {len(classes):,}. Any other is a mistake."]
        return [found[name] for name in classes], notes if len(own) > len(classes) else []
    numbers, data_numbers = [_number(name) for name in own], [_number(name) for name in classes]
    by_order = numbers == list(range(len(own))) or (not found and (None in numbers) != (None in data_numbers))
    if by_order and len(own) == len(classes):
        pairs = join_names([f"{name} is {label}" for name, label in zip(own, classes, strict=True)], quoted=False)
        notes = [f"The model's classes were matched to the labels by their order: its {pairs}."]
        return list(range(len(own))), [] if numbers == data_numbers and None not in numbers else notes
    if by_order:
        raise UserError(
            f"the model scores {len(own)} classes, but the data has {len(classes)}. "
            "If it knows more classes than the data holds, list all of them in its order with --classes."
        )
    missing = [name for name in classes if name not in found]
    near = get_close_matches(missing[0], [part for name in own for part in str(name).split(", ")], 1)
    raise UserError(
        f"the model has no class {join_names(missing)}. Its classes are "
        f"{join_names([str(name) for name in own])}. Give the data's labels, or its folders, those names."
        + "".join(f" Is {missing[0]!r} its {name!r}?" for name in near)
    )


def labels_like(seen: Sequence[Any], classes: Sequence[str]) -> tuple[list[Any], list[str]]:
    """The label of each of the data's `classes`, for a model that is known only to have predicted those in `seen`."""
    found, numbers = _by_name(seen, classes), [_number(name) for name in classes]
    is_text = any(isinstance(label, str) for label in seen)
    if not is_text and len(found) < len(seen) and set(seen) <= set(range(len(classes))):
        return places_among(range(len(classes)), classes, named=False)
    if len(found) == len(classes) or (len(found) == len(seen) and (is_text or None not in numbers)):
        unseen: Sequence[Any] = classes if is_text else numbers
        return [seen[found[name]] if name in found else unseen[at] for at, name in enumerate(classes)], []
    raise UserError(
        f"the model predicts {join_names(seen)}, and the data's labels are "
        f"{join_names(classes)}. Give the model a list `classes_`, or make it return the data's labels."
    )


def _by_name(own: Sequence[Any], classes: Sequence[str]) -> dict[str, int]:
    """Match classes by the strictest reading of a name that finds them. ImageNet's names are lists of synonyms."""
    readings: list[Callable[[Any], set[Any]]] = [
        lambda name: {str(name)},
        lambda name: {_plain(name)},
        lambda name: {_plain(part) for part in str(name).split(", ")},
    ]
    found: dict[str, int] = {}
    for read in readings:
        spellings = [read(name) for name in own]
        for name in (name for name in classes if name not in found):
            wanted = read(name)
            places = [place for place, known in enumerate(spellings) if wanted <= known]
            if len(places) > 1:
                raise UserError(
                    f"the label {name!r} fits several of the model's classes: "
                    f"{join_names([f'{place} ({own[place]})' for place in places], quoted=False)}. "
                    "Give it a name that only one has."
                )
            if places and (twin := next((other for other in found if found[other] == places[0]), None)) is not None:
                raise UserError(f"the labels {twin!r} and {name!r} are both the model's class {str(own[places[0]])!r}.")
            found |= dict.fromkeys([name] if places else [], *places)
    return found


def _plain(name: Any) -> str | float:
    if (number := _number(name)) is not None:
        return number
    return normalize_name(str(name).replace("_", " "))


def _number(name: Any) -> float | None:
    text = str(name).strip().casefold()
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?\d*\.\d+", text) else _TRUTHS.get(text)
