"""Read the training rows and any test rows, and join them."""

from dataclasses import replace
from typing import Any

import numpy as np

from codim.datasets.features import Choices
from codim.datasets.formats import read_rows
from codim.datasets.rows import Rows, check_size, normalize_text, refuse
from codim.errors import UserError


def read_parts(
    data: Any, test: Any, choices: Choices, encoding: str, resize: tuple[int, int] | None
) -> tuple[Rows, int, str]:
    """All rows, how many come before the test rows, and where those are from."""
    parts = read_rows(data, choices, encoding, resize)
    if test is not None:
        parts += read_rows(test, choices, encoding, resize, parts[0])
    first, last = parts[0], parts[-1]
    if len(parts) > 2:
        raise UserError(f"{first.source} and {last.source} hold more than one test set between them: give only one.")
    if not first.columns and (choices.id or choices.ignore or choices.keep):
        raise UserError(f"--id, --ignore and --keep name a table's columns, but {first.source} has no such column.")
    if resize and not first.full_scale:
        raise UserError(f"--resize is for a folder of images, which {first.source} is not.")
    rows = _join_parts(first, last) if len(parts) == 2 else first
    return _sort_categories(rows), len(first.x), last.source


def _join_parts(train: Rows, test: Rows) -> Rows:
    if test.x.shape[1:] != train.x.shape[1:] or train.categories.keys() != test.categories.keys():
        fault = (
            f"{test.source} has test rows of shape {test.x.shape[1:]}, unlike the training rows' {train.x.shape[1:]}"
        )
        refuse([*train.faults, *test.faults, f"{fault}. Give both the same features."])
    if test.full_scale != train.full_scale:
        raise UserError(
            f"only one of {train.source} and {test.source} has pixels from 0 to 1: give both in one format."
        )
    check_size(train.source, (len(train.x) + len(test.x), *train.x.shape[1:]))
    x, categories = np.concatenate([train.x, test.x]), {}
    for name, known in train.categories.items():
        x[len(train.x) :, (train.columns or []).index(name)] += len(known)
        categories[name] = known + test.categories[name]
    is_named = test.full_scale and test.source == train.source  # its files' names begin with their folder's
    places = np.concatenate([train.places, test.places if is_named else "test " + np.asarray(test.places)])
    ids = None
    if train.ids is not None:
        ids = np.concatenate([train.ids, [""] * len(test.x) if test.ids is None else test.ids])
    notes = train.notes + [f"Test rows: {note}" for note in test.notes if note not in train.notes]
    labels, faults = np.concatenate([train.labels, test.labels]), train.faults + test.faults
    return replace(train, x=x, labels=labels, places=places, ids=ids, categories=categories, notes=notes, faults=faults)


def _sort_categories(rows: Rows) -> Rows:
    """List each category once and in order, as the training rows spell it. This renumbers `rows.x` in place."""
    categories = {}
    for name, known in rows.categories.items():
        keys = [normalize_text(str(value)) for value in known]
        spelling = dict(zip(keys[::-1], known[::-1], strict=True))
        order = sorted(spelling, key=lambda key: (1, key) if isinstance(spelling[key], str) else (0, spelling[key]))
        number, codes = {key: index for index, key in enumerate(order)}, rows.x[:, (rows.columns or []).index(name)]
        codes[:] = np.array([*map(number.get, keys), np.nan])[np.nan_to_num(codes, nan=-1).astype(int)]
        categories[name] = [spelling[key] for key in order]
    return replace(rows, categories=categories)
